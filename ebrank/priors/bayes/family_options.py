"""The settings of the hierarchical family, checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ebrank.core.checks import LARGEST, number, one_of, whole
from ebrank.core.errors import InputError

# Each shape holds the ones before it.
SHAPES = ("gaussian", "scale-mixture", "nonparametric")
# The least and the most of each setting. R-hat needs two chains.
LIMITS = {"draws": (10, 100_000), "chains": (2, 64)}


@dataclass(frozen=True, kw_only=True)
class FamilyOptions:
    """The fields of ``Hierarchical``, which describes them."""

    shape: str = "auto"
    dependence: bool = True
    mu_mean: float | None = None
    mu_sd: float | None = None
    tau_scale: float | None = None
    tau_df: float | None = None
    concentration: float = 0.5
    hyperpriors: Mapping[str, Any] = field(default_factory=dict, hash=False)
    draws: int = 1000
    chains: int = 4

    def __post_init__(self) -> None:
        one_of(self.shape, "shape", ("auto", *SHAPES))
        for name in ("mu_mean", "mu_sd", "tau_scale", "tau_df"):
            if (value := getattr(self, name)) is not None:
                number(value, name, -LARGEST if name == "mu_mean" else 0)
        number(self.concentration, "concentration", 0)
        if not isinstance(self.hyperpriors, Mapping):
            raise InputError("hyperpriors must be a dict, like {'tau': pm.HalfNormal.dist(5)}.")
        for name, limits in LIMITS.items():
            object.__setattr__(self, name, whole(getattr(self, name), name, *limits))
        if not self.shapes:
            raise InputError(
                f"The {self.shape} shape does not use those hyperpriors: tau belongs to gaussian, "
                "mu to gaussian and scale-mixture, and weights to the mixtures."
            )

    @property
    def shapes(self) -> tuple[str, ...]:
        """The shapes that are allowed, and that use every hyperprior given."""
        named = set(self.hyperpriors)
        unsuited: set[str] = set(SHAPES[:1] if named & {"weights", "shares"} else ())
        if "tau" in named or (self.tau_scale, self.tau_df) != (None, None):
            unsuited.update(SHAPES[1:])
        if "mu" in named or (self.mu_mean, self.mu_sd) != (None, None):
            unsuited.update(SHAPES[2:])
        return tuple(s for s in SHAPES if s not in unsuited and self.shape in ("auto", s))
