"""Numbers and tables as the page shows them."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from ebrank.core.types import Array

Tone = Literal["", "good", "doubt", "bad"]

# Beyond these sizes, fixed decimals would be too long to read.
MOST_DECIMALS, LARGEST = 7, 1e10


class TextColumn(NamedTuple):
    """A table's column. One of ``words`` is aligned, sorted and searched as text."""

    title: str
    cells: Sequence[str]
    words: bool = False
    meaning: str = ""


def counted(count: int, noun: str, plural: str = "") -> str:
    """A number with its noun."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def about(count: float) -> str:
    """An expected count, with a decimal only if it is small."""
    return f"{count:,.0f}" if count >= 9.95 else f"{count:.1f}".removesuffix(".0")


def chance(probability: float) -> str:
    """A percentage that never rounds to certainty."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


def place(rank: float) -> str:
    """A rank, which is a half when units tie."""
    return f"{rank:,.1f}".removesuffix(".0")


def numbers(values: Array | Sequence[float], error: float) -> list[str]:
    """Values with the decimals that show ``error`` to two digits; NaN as an empty cell."""
    decimals = max(1 - math.floor(math.log10(error)), 0) if 0 < error < math.inf else 2

    def show(value: float) -> str:
        if math.isnan(value):
            return ""
        if decimals > MOST_DECIMALS or abs(value) >= LARGEST:
            return f"{value:.3e}"
        return f"{value:z,.{decimals}f}"

    return [show(value).replace("-", "−") for value in np.asarray(values, float).tolist()]


def joined(names: Sequence[str], word: str = "and") -> str:
    """A, B and C."""
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def shortened(text: str, longest: int) -> str:
    """Text cut to length. Long ids often differ only at one end, so both ends stay."""
    tail = longest // 3
    return text if len(text) <= longest else f"{text[: longest - tail - 1]}…{text[-tail:]}"
