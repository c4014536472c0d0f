"""The table of likelihoods. To add one, write its file and list it here."""

from collections.abc import Mapping
from typing import Any

from ebrank.core.checks import number
from ebrank.likelihoods.base import Likelihood
from ebrank.likelihoods.binomial import Binomial
from ebrank.likelihoods.counted import Counted
from ebrank.likelihoods.means import Means
from ebrank.likelihoods.normal import Normal
from ebrank.likelihoods.poisson import Poisson, Rates
from ebrank.likelihoods.student import Student
from ebrank.likelihoods.two_arm import TwoArm

# A table that does not name its likelihood gets the first whose columns it has.
KINDS: tuple[type[Likelihood], ...] = (TwoArm, Binomial, Poisson, Rates, Means, Student, Normal)
LIKELIHOODS = {kind.name: kind for kind in KINDS}


def configured(name: str, attrs: Mapping[str, Any]) -> Likelihood:
    """The likelihood of this name, set up as a table's attributes say. It is not yet calibrated."""
    kind = LIKELIHOODS[name]
    overdispersion = number(attrs.get("overdispersion", 1.0), "overdispersion", 0)
    if kind is Student:
        return Student(overdispersion, moderated=bool(attrs.get("moderated")))
    if issubclass(kind, Counted):
        return kind(overdispersion, withheld_below=attrs.get("withheld_below"))
    return kind(overdispersion)
