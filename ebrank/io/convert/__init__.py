"""From cells to a study's named columns."""
