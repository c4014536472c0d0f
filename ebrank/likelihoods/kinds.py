"""The table of likelihoods. To add one, write its file and list it here."""

from ebrank.likelihoods.base import Likelihood
from ebrank.likelihoods.normal import Normal
from ebrank.likelihoods.student import Student

# A table that does not name its likelihood gets the first whose columns it has.
KINDS: tuple[type[Likelihood], ...] = (Student, Normal)
LIKELIHOODS = {kind.name: kind for kind in KINDS}
