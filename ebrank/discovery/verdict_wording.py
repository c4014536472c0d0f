"""A verdict in words that need no training in statistics."""

import math
from collections.abc import Iterator

from ebrank.discovery.findings import Findings

# A fitted null whose mean and sd are this close to 0 and 1 is not worth describing.
CLOSE = 0.02
CONVINCING = 0.05


def format_p(log_p: float) -> str:
    """A probability to two digits, from its natural log, however small it is."""
    if log_p > -700:
        return f"{math.exp(log_p):.2g}"
    power = log_p / math.log(10)
    digits, _, carry = f"{10 ** (power % 1):.1e}".partition("e")
    return f"{digits}e{math.floor(power) + int(carry)}"


def headline(verdict: Findings) -> str:
    """The answer, in one sentence."""
    found, robust, count = verdict.discovered.sum(), verdict.robust.sum(), verdict.tests.count
    if verdict.tests.looks_selected:
        if not robust:
            return "Unclear: the rows look selected, and none stands out from the weakest of them."
        return (
            f"Yes, there is a signal, though the rows look selected: {robust:,} of {count:,} "
            f"results {_stand(robust)} out even so."
        )
    if verdict.answer == "no":
        return f"No clear signal: none of the {count:,} results stands out from noise."
    if verdict.answer == "yes":
        more = f", and {found - robust:,} more if the noise is as stated" if found > robust else ""
        return (
            f"Yes, there is a signal: {robust:,} of {count:,} results {_stand(robust)} out{more}."
        )
    if found:
        return (
            f"Unclear: {found:,} of {count:,} results {_stand(found)} out if the noise is as "
            "stated, but none does against the spread of the results themselves."
        )
    return "Unclear: no single result stands out, but together they are stronger than noise."


def paragraphs(verdict: Findings) -> Iterator[str]:
    """What was tested, the best result, the pattern of the rest, and the list of findings."""
    tests = verdict.tests
    if missing := tests.usable.size - tests.count:
        yield f"Rows without a usable test ({missing:,}) were left out."
    if tests.cutoff < 1:
        yield (
            f"The table holds only results with p below {tests.cutoff:.3g}. Each is judged against "
            "noise that passed the same cut-off, and all counts refer to the rows present."
        )
    if tests.looks_selected:
        yield (
            f"Every p-value is at most {format_p(-tests.descending[-1])}. If the rows were chosen "
            "by their p-values, give the whole study or state the cut-off: q-values from a "
            "selection are too small. If this is the whole study, set the cut-off to 1."
        )
    yield _strongest(verdict)
    if not tests.looks_selected:
        yield _pattern(verdict)
    found = int(verdict.discovered.sum())
    if found:
        yield (
            f"At a false discovery rate of {100 * verdict.fdr:g}%, {found:,} "
            f"{'result is a finding' if found == 1 else 'results are findings'}. If the noise is "
            f"as stated, expect no more than about {100 * verdict.fdr:g} in 100 such findings to "
            "be false."
        )
    else:
        yield (
            f"Nothing can be listed at a false discovery rate of {100 * verdict.fdr:g}%. That does "
            "not show that there are no effects: they may be too small for this study."
        )
    if found > tests.count / 2 and tests.cutoff == 1:
        yield (
            "Most results differ from the value tested, which says little about which are best. "
            "Rank them instead, or test against a typical value."
        )


def _strongest(verdict: Findings) -> str:
    tests, best = verdict.tests, verdict.maximum
    name = tests.name(best.index)
    text = (
        f"The strongest result is {name}, with p = {format_p(tests.log_p[best.index])}. The chance "
        f"that noise alone would do as well in {tests.count:,} tries is "
        f"{format_p(best.log_pvalue)}."
    )
    if verdict.spacing is None or best.pvalue > CONVINCING:
        return text
    gap = f"(spacing test, p = {format_p(verdict.spacing.log_pvalue)})"
    if verdict.spacing.pvalue <= CONVINCING:
        return f"{text} It also stands apart from the next best {gap}."
    return f"{text} Others are close behind it {gap}."


def _pattern(verdict: Findings) -> str:
    text = verdict.renyi.reading
    if verdict.empirical is None:
        return text
    mean, sd = verdict.empirical.null.mean, verdict.empirical.null.sd
    if abs(mean) < CLOSE and abs(sd - 1) < CLOSE:
        return f"{text} The middle of the results has the stated spread, so the noise looks right."
    centre = f", and is centred on z = {mean:.2f}" if abs(mean) >= CLOSE else ""
    text += f" The middle of the results is spread {sd:.2f} times as widely as stated{centre}."
    if sd < 1 - CLOSE and abs(mean) + 2 * sd < 2:
        text += " So the list of findings is cautious; the empirical local rates allow for this."
    return text


def _stand(count: int) -> str:
    return "stands" if count == 1 else "stand"
