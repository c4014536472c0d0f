"""The first screen: the report's answer, for a reader who has never heard of empirical Bayes."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtr, chdtrc

from ebrank.core.types import Array
from ebrank.discovery.inputs.conversion import pvalues
from ebrank.discovery.inputs.p_scales import PValues
from ebrank.discovery.signal.extremes import max_test
from ebrank.discovery.verdicts import verdict
from ebrank.posterior.ensembles import oriented
from ebrank.report.analysis import Analysis, best_rows
from ebrank.report.page.rival_priors import Rivals
from ebrank.report.wording import Tone, about, chance, counted, joined, shortened

NAMED = 5
LONGEST_NAME = 30
# The p-values below which differences count as real, and as possible.
REAL, POSSIBLE = 0.01, 0.1
# An estimate this many times as far out as the next may well be a slip of the keyboard.
OUTLYING = 20
# Estimates that vary less than this share of what chance would do have suspect standard errors.
TOO_ALIKE = 0.9
# A unit with this chance of the top needs no confirming.
SURE = 0.9
# Lists that share this much differ only at their edge, differ noticeably, or are other lists.
STEADY, SHAKY, HALF = 0.9, 0.7, 0.5


class Answer(NamedTuple):
    """A short reply, the grounds for it, and whether it is good news."""

    reply: str
    grounds: str
    tone: Tone = ""


def signal_tests(analysis: Analysis) -> PValues:
    """Each unit's test against 0, or against the units' mean."""
    estimate, se = analysis.summaries.estimates
    if not analysis.tested_against_zero:
        mean = np.average(estimate, weights=(se.min() / se) ** 2)
        # An outlier drags the mean away from every other unit.
        estimate = estimate - (analysis.centre if _lone_outlier(analysis) else mean)
    return pvalues(z=estimate / se, cutoff=analysis.cutoff)


def signal(analysis: Analysis, tests: PValues) -> Answer:
    """Is there anything but noise?"""
    if analysis.tested_against_zero:
        return _any_effect(tests)
    # Cochran's Q finds many small differences, the maximum a lone one; each gets half the level.
    q, df = float(tests.z @ tests.z), tests.count - 1
    extreme, overall = max_test(tests).pvalue, float(chdtrc(df, q))
    p, ratio = 2 * min(extreme, overall), np.sqrt(q / df)
    if p >= POSSIBLE:
        grounds = "The estimates vary no more than chance could easily make them."
        if ratio < TOO_ALIKE and chdtr(df, q) < REAL:
            grounds = "The estimates vary even less than their standard errors say: check those."
        return Answer("No sign of it.", grounds, "bad")
    if lone := _lone_outlier(analysis):
        grounds = f"One estimate, that of {lone}, lies very far from all the rest"
        return Answer("Yes, but check the data.", f"{grounds}: make sure it is no mistake.", "good")
    if overall >= POSSIBLE / 2:
        grounds = "Most estimates look like noise, but at least one stands out"
    elif ratio < 1.1:
        grounds = "The estimates vary a little more than chance would make them"
    else:
        grounds = f"The estimates vary {about(ratio)} times as much as chance would make them"
    if p < REAL:
        grounds += ", if the standard errors are right."
        return Answer("Yes, the units really differ.", grounds, "good")
    return Answer("Perhaps.", f"{grounds}, though that could still be luck.", "doubt")


def leaders(analysis: Analysis, found: Answer) -> Answer:
    """Which units are on top, given the answer on signal?"""
    top = analysis.top
    units = analysis.highlights(NAMED)
    units = units[analysis.standing[units] <= top]
    if not len(units):
        return Answer("None: the best units tie.", "Nothing here can tell them apart.")
    if found.tone == "bad":
        guess = "guesses are" if len(units) > 1 else "guess is"
        return Answer("None stands out.", f"The best {guess} {_names(analysis, units)}.")
    probability, where = analysis.usable("top_probability"), _where(top)
    chances = [chance(p) for p in probability[units]]
    if top == 1:  # The next answer gives the leader's own chance.
        second = analysis.leaders(2)[1:]
        its = _spelt(chance(probability[second[0]]))
        grounds = f"Next comes {_names(analysis, second)}, whose chance of being on top is {its}."
    elif len(set(chances)) == 1:
        whose = "Each one's" if len(units) > 1 else "Its"
        grounds = f"{whose} chance of being truly {where} is {_spelt(chances[0])}."
    else:
        grounds = f"Their chances of being truly {where} are {joined(chances)}."
    if analysis.loci is not None and top > 1:
        loci = len(np.unique(analysis.loci.locus[analysis.leaders(top)]))
        named = "named by their best variants" if loci > 1 else "named by its best variant"
        grounds += f" The top {top:,} lie in {counted(loci, 'locus', 'loci')}, {named}."
    return Answer(_names(analysis, units, "Unit") + ".", grounds)


def expected_members(analysis: Analysis, found: Answer) -> Answer:
    """How many of the list belong there, given the answer on signal?"""
    top, by, (estimate, se) = analysis.top, analysis.by, analysis.summaries.estimates
    probability = analysis.usable("top_probability")
    expected, luck = probability[analysis.leaders(top)].sum(), top**2 / analysis.count
    if top == 1:
        reply = f"The chance is {_spelt(chance(expected))}"
        grounds = f"For a blind pick it would be {_spelt(chance(luck))}."
    else:
        reply = f"About {about(expected)} of the {top:,}"
        blind = f"about {about(luck)}" if luck >= 0.25 else "next to none"
        grounds = f"Picking blindly would get {blind}."
        if about(expected) == about(luck):
            return Answer(f"{reply}.", "Picking blindly does as well.")
    if found.tone == "bad":
        return Answer("No telling.", f"{reply}, but only if the units differ at all. {grounds}")
    if top == 1:
        return Answer(f"{reply}.", grounds)
    plain, score = "best raw estimates", oriented(estimate, by)
    if by == "magnitude":
        plain, score = "smallest p-values", score / se
    if (usual := about(probability[best_rows(-score, top)].sum())) != about(expected):
        grounds = f"Taking the {plain} would get about {usual}. {grounds}"
    if about(expected) == about(top):
        return Answer(f"Very likely all {top:,}.", grounds)
    return Answer(f"{reply}.", f"The rest are there by luck. {grounds}")


def dependence_on_prior(analysis: Analysis, rivals: Rivals | str) -> Answer:
    """Would other assumptions give another list? ``rivals`` may be why they were not compared."""
    if isinstance(rivals, str):
        return Answer("Not known.", "Other assumptions could not be tried (see below).", "doubt")
    serious, top = rivals.serious, analysis.top
    other = "Other assumptions about how the true effects are spread (other “priors”)"
    if any(rival.prior.is_point for rival in serious):
        grounds = f"{other} fit about as well, and some find no differences at all."
        return Answer("A great deal.", grounds, "bad")
    kept, plausible = rivals.least_kept, serious[0].plausible
    count = round(kept * top)
    keep = {top: "the same list", 0: "a wholly different list"}.get(count)
    if plausible:
        least = "at least" if kept >= SHAKY else "as few as"
        keep = keep or f"{least} {count:,} of the same {top:,}"
        beaten = rivals.used is not None and not rivals.used.plausible
        fit = "better" if beaten else "about as well"
        grounds = f"{other} fit {fit}, and {'' if count else 'can '}pick {keep}."
    else:
        keep = keep or f"{count:,} of the same {top:,}"
        grounds = f"{other} fit worse. The best of them picks {keep}."
    if analysis.prior.dependence and rivals.kept_without_dependence < SHAKY:
        grounds += " The list relies on a pattern in these data: effects vary with their noise."
    elif kept >= STEADY:
        return Answer("Very little.", grounds, "good")
    if kept >= (SHAKY if plausible else HALF):
        return Answer("Somewhat.", grounds, "doubt")
    return Answer("A great deal.", grounds, "bad")


def next_step(analysis: Analysis, found: Answer, rivals: Rivals | str, sampled: bool) -> Answer:
    """What to do, given the answer on signal and whether any sampler passed its checks."""
    top = analysis.top
    if not sampled:
        grounds = "The sampler failed its checks (see below). Run again with the prior “auto”."
        return Answer("Do not use these results.", grounds)
    if found.tone == "bad":
        grounds = "Chance alone could have made this order. Gather more data before you choose."
        if analysis.usable("top_rank").min() <= top:
            grounds += " If you must choose now, the list below is the best bet."
        return Answer("Do not treat these units as better or worse than each other.", grounds)
    if not isinstance(rivals, str) and (better := rivals.better) and better.kept < STEADY:
        grounds = "It fits these data clearly better than the one chosen, and picks another list."
        return Answer(f"Run again with the prior “{better.name}”.", grounds)
    sure = int(np.count_nonzero(analysis.usable("top_probability")[analysis.leaders(top)] >= SURE))
    noun = analysis.natural.noun if analysis.natural else "estimate"
    quote = f"Quote the table's adjusted {noun}s, since luck flatters the winners' raw ones."
    if analysis.loci is not None:
        quote = f"Follow up loci, not single variants: search the table for “lead”. {quote}"
    unsteady = not isinstance(rivals, str) and rivals.least_kept < HALF
    if found.tone == "doubt" or unsteady or not sure:
        grounds = "Confirm it with new data before you reward, blame or publish any one unit."
        use = f"Use the top {top:,} as a shortlist" if top > 1 else "Take the first as a candidate"
        return Answer(f"{use}, not a verdict.", f"{grounds} {quote}")
    each = "Each" if sure > 1 else "It"
    grounds = f"{each} has at least a {SURE:.0%} chance of being truly {_where(top)}."
    if sure < top:
        others = "last one" if top - sure == 1 else f"other {top - sure:,}"
        grounds += f" Confirm the {others} with new data."
    first = f"the first {sure:,}" if sure > 1 else "the first unit"
    return Answer(f"Start with {first} in the table below.", f"{grounds} {quote}")


def _any_effect(tests: PValues) -> Answer:
    result, count = verdict(tests), tests.count
    found, robust = int(result.discovered.sum()), int(result.robust.sum())
    if result.answer == "no":
        return Answer("No sign of it.", f"None of the {count:,} stands out from noise.", "bad")
    if result.answer == "unclear":
        grounds = (
            "The estimates are larger than chance would make them, but standard errors that are "
            "too small would look the same."
        )
        return Answer("Perhaps.", grounds, "doubt")
    grounds = f"{found:,} of the {count:,} stand{'s' * (found == 1)} out from noise"
    if robust < found:
        grounds += f", or {robust:,} if the standard errors are too small"
    return Answer("Yes, some effects are real.", grounds + ".", "good")


def _lone_outlier(analysis: Analysis) -> str | None:
    """The name of a unit that is many times further out than any other, and than its noise."""
    estimate, se = analysis.summaries.estimates
    distance = np.abs(estimate - analysis.centre)
    unit = np.array([distance.argmax()])
    yardstick = max(np.partition(distance, -2)[-2], se[unit][0])
    return _names(analysis, unit) if distance.max() > OUTLYING * yardstick else None


def _names(analysis: Analysis, units: Array, noun: str = "unit") -> str:
    """In a sentence, bare numbers would not read as names."""
    names = [shortened(name, LONGEST_NAME) for name in analysis.short_names(units)]
    numbers = [name.removeprefix("unit ") for name in names]
    if all(map(str.isdigit, numbers)):
        return f"{noun}{'s' * (len(names) > 1)} {joined(numbers)}"
    return joined(names)


def _where(top: int) -> str:
    return f"in the top {top:,}" if top > 1 else "on top"


def _spelt(percentage: str) -> str:
    return percentage.replace(">", "over ").replace("<", "under ")
