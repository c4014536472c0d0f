"""Reading studies and writing results."""
