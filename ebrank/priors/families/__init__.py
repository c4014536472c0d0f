"""The plug-in families of priors, and the check that any family must pass."""
