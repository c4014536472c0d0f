"""How a prior varies with covariates: their columns, shrinkage and fitted effects."""
