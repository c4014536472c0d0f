"""Scenario files: cases to compare, or a sweep, in TOML."""
