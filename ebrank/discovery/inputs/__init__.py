"""From what the user holds to p-values."""
