"""Ranks and top lists, from any posterior."""
