"""The user's choices of how to read a table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

from ebrank.core.errors import InputError
from ebrank.io.recognise.names import count_known


@dataclass(frozen=True)
class Options:
    """The user's choices, as `ebrank.read` documents them."""

    estimate: str | None = None
    se: str | None = None
    id: str | None = None
    df: str | float | None = None
    keep: Iterable[str] = ()
    apart: Iterable[str] = ()
    need: str = "estimates"

    def __post_init__(self) -> None:
        keep = (self.keep,) if isinstance(self.keep, str) else tuple(self.keep or ())
        object.__setattr__(self, "keep", keep)
        if self.need not in ("estimates", "pvalues"):
            raise InputError(f"need is 'estimates' or 'pvalues', not {self.need!r}.")
        for option in ("estimate", "se", "id"):
            if not isinstance(getattr(self, option), str | None):
                raise InputError(f"With a table, {option} is the name of one of its columns.")
        if not isinstance(self.df, str | Real | None):
            raise InputError("With a table, df is a number or the name of a column.")
        if not isinstance(self.df, str | None) and not self.df > 0:
            raise InputError(f"Degrees of freedom must be above 0, not {self.df:g}.")

    def score(self, cells: Sequence[str]) -> int:
        """How much a row of cells looks like the header."""
        return count_known(cells, [name for name in (self.estimate, self.se, self.id) if name])
