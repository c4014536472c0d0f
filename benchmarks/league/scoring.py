"""What a task is, and how its methods are compared."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.studies import real_data

# ebrank has lost a task if a rival is ahead by more than this many standard errors.
NOISE = 2.0


class Task(NamedTuple):
    """A real question whose answer is held out.

    ``play(split)`` returns ``(score, methods)``. Each method is a function of no arguments that
    gives its answer, or None if it needs an R package that is absent. ``score(answer)`` gives a
    number for each unit, and their mean is the method's score. One method is called "ebrank".
    """

    title: str
    score: str
    play: Callable
    splits: int
    higher_is_better: bool = False


@cache
def table(name):
    """One of the real data sets."""
    path = real_data() / f"{name}.csv.gz"
    return pl.read_csv(path, infer_schema_length=None, encoding="utf8-lossy")


def mean_of_top(order, values, top):
    """Scores for each unit, whose mean is that of ``values`` over the first ``top`` by order."""
    scores = np.zeros(len(values))
    listed = np.argsort(order, kind="stable")[:top]
    scores[listed] = values[listed] * len(values) / top
    return scores


def play(task, splits):
    """Each method's scores: one for each split, or for each unit if there is only one split."""
    scores = {}
    for split in range(splits):
        score, methods = task.play(split)
        for name, method in methods.items():
            if (answer := method()) is not None:
                scores.setdefault(name, []).append(score(np.asarray(answer)))
    if splits == 1:
        return {name: each[0] for name, each in scores.items()}
    return {name: np.array([np.mean(one) for one in each]) for name, each in scores.items()}


def standing(task, splits):
    """The benchmark's row for a task: ebrank beside each rival, with paired standard errors."""
    splits = min(splits or task.splits, task.splits)
    scores = play(task, splits)
    ours = scores.pop("ebrank")
    sign = 1 if task.higher_is_better else -1
    rivals, met = [], bool(np.isfinite(ours.mean()))
    for name, theirs in sorted(scores.items(), key=lambda item: -sign * item[1].mean()):
        lead = sign * (ours - theirs)
        error = lead.std(ddof=1) / np.sqrt(len(lead))
        met = met and lead.mean() >= -NOISE * error
        rivals.append(f"{name} {theirs.mean():.4g} (lead {lead.mean():+.2g} ± {error:.2g})")
    over = "1 split, error over units" if splits == 1 else f"{splits} splits"
    return f"{task.title}: {task.score} ({over})", f"{ours.mean():.4g}", "; ".join(rivals), met
