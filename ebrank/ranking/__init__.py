"""Posteriors, their ensemble, and the rankings made from them."""
