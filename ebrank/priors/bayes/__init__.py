"""Priors with hyperpriors, sampled in PyMC. Nothing else imports PyMC."""
