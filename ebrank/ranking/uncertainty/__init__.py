"""Intervals for effects and ranks, and other measures of how sure a ranking is."""
