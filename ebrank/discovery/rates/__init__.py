"""False discovery rates."""
