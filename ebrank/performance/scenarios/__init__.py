"""Scenarios, and the files that describe them."""
