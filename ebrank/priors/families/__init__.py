"""The plug-in families of priors."""
