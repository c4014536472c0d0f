"""Scenarios: what is true of the units, and what their analysis assumes."""
