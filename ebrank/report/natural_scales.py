"""From the scale on which counts and ratios are ranked to the one that people speak of."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ebrank.core.types import Array
from ebrank.io.convert.plans import RATIO_BACK
from ebrank.io.convert.recipes import RECIPES

# Beyond this, exp overflows.
LARGEST_LOG = 700.0


class NaturalScale(NamedTuple):
    """What a value is called, the scale that it was ranked on, and the way back from that.

    Counts are ranked with ¼ added. ``added(value, se)`` is that quarter's part in a raw value.
    """

    noun: str
    working: str
    back: Callable[[Array], Array]
    added: Callable[[Array, Array], Array] = lambda value, se: np.zeros(1)

    def raw(self, estimate: Array, se: Array) -> Array:
        """The rates or ratios that these estimates were made from."""
        value = self.back(estimate)
        return value - self.added(value, se)


# By the words of ``Source.back``.
NATURAL = {
    RECIPES["binomial"].back: NaturalScale(
        "rate",
        "arcsin √rate",
        lambda x: np.sin(x.clip(0, np.pi / 2)) ** 2,
        lambda rate, se: (1 - 2 * rate) * se**2,
    ),
    RECIPES["poisson"].back: NaturalScale(
        "ratio", "√ratio − 1", lambda x: (1 + x).clip(0) ** 2, lambda ratio, se: se**2
    ),
    RATIO_BACK: NaturalScale("ratio", "ln ratio", lambda x: np.exp(x.clip(None, LARGEST_LOG))),
}
