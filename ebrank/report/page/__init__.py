"""The HTML page: its sentences, tables and checks."""
