"""Plots, and the report that puts them on one page."""
