"""Comparing priors by held-out fit and by data fission."""
