"""Studies that show only some of their units."""
