"""The prior, one file for each family that fits it, and the choice among them."""
