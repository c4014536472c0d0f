"""The table of families. It imports none of them, so the shell can list them at once."""

from os import PathLike
from typing import TypeGuard

# Name → the module of this package and the class in it.
FAMILIES = {
    "auto": ("families.auto", "Auto"),
    "gaussian": ("families.gaussian", "Gaussian"),
    "scale-mixture": ("families.scale_mixture", "ScaleMixture"),
    "npmle": ("families.npmle", "NPMLE"),
    "hierarchical": ("bayes.hierarchical", "Hierarchical"),
}


def names_a_file(prior: object) -> TypeGuard[str | PathLike[str]]:
    """Whether this is the path of a saved prior, and not a family's name or an object."""
    marked = isinstance(prior, str) and any(mark in prior for mark in "./\\")
    return marked or isinstance(prior, PathLike)
