import numpy as np
import pytest

import ebrank
from ebrank.report import analyse
from ebrank.report.page import answers
from ebrank.report.page.rival_priors import compare_rivals
from ebrank.report.wording import chance, numbers

STANDARD = ebrank.NormalMixture([1], [0], [1])
SIGNAL = answers.Answer("", "", "good")


def signal(estimate, se, **options):
    analysis = analyse(estimate, se, **options)
    return answers.signal(analysis, answers.signal_tests(analysis))


def test_equal_scores_far_from_zero_are_seldom_called_different():
    rng = np.random.default_rng(0)
    prior, se = ebrank.NormalMixture([1], [500], [1]), np.geomspace(1, 9, 30)
    tones = [signal(rng.normal(500, se), se, prior=prior).tone for _ in range(100)]
    # The stated rates are 1% and 10%; these bounds are each passed once in 200 times.
    assert tones.count("good") <= 4 and tones.count("bad") >= 82


def test_many_small_differences_and_a_lone_one_are_both_signal():
    rng = np.random.default_rng(1)
    assert signal(rng.normal(0, 1.1, 2000), 1.0, prior=STANDARD).tone == "good"
    lone = signal(np.append(rng.normal(size=2000), 6.5), 1.0, prior=STANDARD)
    assert lone.tone == "good"


def test_a_wild_estimate_is_named():
    estimate = np.random.default_rng(0).normal(size=50)
    estimate[7] = 1e4
    assert "that of unit 7, lies very far" in signal(estimate, 1.0, prior=STANDARD).grounds


def test_units_that_all_tie_are_not_offered_as_a_best_bet():
    analysis = analyse([2.0] * 10, 1.0, prior=STANDARD)
    found = signal([2.0] * 10, 1.0, prior=STANDARD)
    assert "even less than their standard errors say" in found.grounds
    advice = answers.next_step(analysis, found, "", True)
    assert advice.reply.startswith("Do not treat") and "best bet" not in advice.grounds
    assert answers.expected_members(analysis, found).grounds == "Picking blindly does as well."


def test_without_signal_no_unit_is_given_a_chance_of_the_top():
    estimate = [1.4, -0.3, 0.9, -1.2, 0.1, 0.4]
    analysis, found = analyse(estimate, 1.0), signal(estimate, 1.0)
    named = answers.leaders(analysis, found)
    assert named[:2] == ("None stands out.", "The best guesses are units 0 and 2.")
    assert "only if the units differ" in answers.expected_members(analysis, found).grounds


def test_a_given_prior_is_scored_but_never_overruled():
    rng = np.random.default_rng(0)
    se = np.exp(rng.uniform(-1, 2, 300))
    analysis = analyse(rng.normal(0, np.hypot(9, se)), se, prior=STANDARD)
    rivals = compare_rivals(analysis)
    assert rivals.used.name == "given" and rivals.better is None
    assert "fit better" in answers.dependence_on_prior(analysis, rivals).grounds


def test_by_magnitude_signal_is_any_effect():
    z = np.random.default_rng(2).normal(size=2000)
    assert signal(z, 1.0, prior=STANDARD, by="magnitude").tone == "bad"
    z[:3] = 7, -8, 9
    assert signal(z, 1.0, prior=STANDARD, by="magnitude").grounds.startswith("3 of the 2,000")


def test_the_expected_number_of_true_members_is_what_a_simulation_finds():
    rng = np.random.default_rng(3)
    theta, se = rng.normal(size=20_000), np.exp(rng.uniform(-1, 1, 20_000))
    analysis = analyse(rng.normal(theta, se), se, prior=STANDARD, top=1000)
    stated = float(answers.expected_members(analysis, SIGNAL).reply.split()[1])
    found = np.isin(analysis.leaders(1000), np.argsort(-theta)[:1000]).sum()
    # The count's sd is under 16.
    assert stated == pytest.approx(found, abs=45)


def test_a_poor_choice_of_prior_is_named_and_a_better_one_advised():
    rng = np.random.default_rng(4)
    se = np.exp(rng.uniform(-1.5, 1, 1500))
    estimate = rng.normal(np.where(rng.random(1500) < 0.05, rng.normal(0, 6, 1500), 0), se)
    analysis = analyse(estimate, se, prior="gaussian", top=60)
    rivals = compare_rivals(analysis)
    assert rivals.used.name == "gaussian" and rivals.used.kept == 1
    assert str(rivals.comparison) == str(ebrank.compare(estimate, se, top=60))
    best = ebrank.rank(estimate, se, prior=rivals.best.prior, top=60)
    common = ((best.top_rank <= 60) & (analysis.ranks.top_rank <= 60)).sum()
    assert rivals.best.kept == common / 60
    advice = answers.next_step(analysis, SIGNAL, rivals, True)
    assert advice.reply == f"Run again with the prior “{rivals.best.name}”."


def test_a_list_that_rests_on_a_link_with_the_standard_error_says_so():
    rng = np.random.default_rng(5)
    se = np.exp(rng.uniform(-1, 1, 3000))
    analysis = analyse(rng.normal(0.3 * np.log(se), np.hypot(0.1, se)), se)
    answer = answers.dependence_on_prior(analysis, compare_rivals(analysis))
    assert answer.tone != "good" and "vary with their noise" in answer.grounds


def test_numbers_show_their_precision_and_chances_never_certainty():
    assert numbers([-1234.567, -0.001, np.nan], 0.3) == ["−1,234.57", "0.00", ""]
    assert numbers([3e-9], 1e-9) == ["3.000e−09"]
    assert [chance(p) for p in (0, 0.5, 0.996)] == ["<1%", "50%", ">99%"]
