from dataclasses import dataclass

import numpy as np
import pytest

from ebrank import InputError, NormalMixture, check_family


@pytest.mark.parametrize("family", ["auto", "gaussian", "scale-mixture", "npmle"])
def test_built_in_families_conform(family):
    check_family(family, robust=family != "gaussian")


@dataclass
class Moments:
    """A normal prior by the method of moments, with one mistake if asked."""

    mistake: str = ""

    def fit(self, evidence, rng):
        if evidence.cutoff and self.mistake != "cutoff":
            raise InputError("Moments needs a whole study.")
        if evidence.count < 5 and self.mistake == "few":
            raise ZeroDivisionError("too few")
        weight = None if self.mistake == "weight" else evidence.weight
        mean = np.average(evidence.estimate, weights=weight)
        mean = 0 if evidence.symmetric and self.mistake != "symmetric" else mean
        variance = np.average((evidence.estimate - mean) ** 2 - evidence.se**2, weights=weight)
        variance += {
            "unit": 1e-6,
            "random": 1e-4 * np.random.default_rng().random() * variance,
        }.get(self.mistake, 0)
        return NormalMixture(1, mean, max(variance, 0) ** 0.5)


def test_a_sound_family_passes():
    check_family(Moments())


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("few", "few units.*ZeroDivisionError"),
        ("weight", "evidence.weight"),
        ("random", "other randomness"),
        ("unit", "unit or the origin"),
        ("symmetric", "evidence.symmetric"),
        ("cutoff", "evidence.cutoff"),
    ],
)
def test_each_mistake_is_named(mistake, words):
    with pytest.raises(AssertionError, match=words):
        check_family(Moments(mistake))


def test_a_normal_prior_is_not_robust():
    with pytest.raises(AssertionError, match="barely move"):
        check_family(Moments(), robust=True)


def test_a_fixed_prior_is_refused():
    with pytest.raises(InputError, match="give a family"):
        check_family(NormalMixture(1, 0, 1))
