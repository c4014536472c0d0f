"""The maximum-likelihood fitting that the families share."""
