"""Ranks and top lists inside each of several groups."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ebrank.core.errors import EbrankWarning
from ebrank.core.threads import in_threads
from ebrank.core.types import Array
from ebrank.data.stores import HeldColumn
from ebrank.posterior.protocol import Posterior
from ebrank.ranking.ranks import Ranking


@dataclass(frozen=True, eq=False)
class GroupedRanking(Ranking):
    """A ranking whose columns are inside groups. ``top`` is the size of the longest list."""

    #: The groups' names, and for each the positions of its units.
    names: tuple[str, ...]
    members: list[Array]
    #: For each group, the size of its list, its threshold and its reference.
    sizes: Array
    thresholds: Array
    references: Array

    def list_rows(self) -> Array:
        """The groups' lists, one after another."""
        top_rank, rank = self["top_rank"], self["rank"]
        lists = []
        for rows, size in zip(self.members, self.sizes, strict=True):
            rows = rows[np.argsort(top_rank[rows], kind="stable")[:size]]
            lists.append(rows[np.argsort(rank[rows], kind="stable")])
        return np.concatenate(lists)


def rank_groups(
    posterior: Posterior, group: Array, names: tuple[str, ...], rank: Callable[[Posterior], Ranking]
) -> GroupedRanking:
    """Apply ``rank`` to each group. ``group`` gives each unit's place in ``names``."""
    order = np.argsort(group, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(group[order])) + 1)
    columns: dict[str, Array] = {}
    lists = []
    for rows, ranking in zip(members, in_threads(rank, posterior.split(members)), strict=True):
        for name in ranking.columns:
            values = ranking[name]
            if name not in columns:
                columns[name] = np.empty(posterior.count, values.dtype)
            columns[name][rows] = values
        lists.append((ranking.listed, ranking.threshold, ranking.reference, ranking.expected_hits))
    sizes, thresholds, references, hits = map(np.array, zip(*lists, strict=True))
    whole = [
        name for name, rows, size in zip(names, members, sizes, strict=True) if size == len(rows)
    ]
    if whole:
        _note_small_groups(whole)
    return GroupedRanking(
        posterior,
        ranking.by,
        top=int(sizes.max()),
        listed=int(sizes.sum()),
        threshold=np.nan,
        reference=references[0] if np.ptp(references) == 0 else np.nan,
        expected_hits=float(hits.sum()),
        columns={name: HeldColumn(values) for name, values in columns.items()},
        names=names,
        members=members,
        sizes=sizes,
        thresholds=thresholds,
        references=references,
    )


def _note_small_groups(names: list[str]) -> None:
    shown = ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3:,} more" if names[3:] else "")
    message = f"Groups with no more units than the list wanted are listed whole: {shown}."
    warnings.warn(message, EbrankWarning, stacklevel=2)
