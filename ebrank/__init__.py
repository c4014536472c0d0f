"""Empirical Bayes ranking: of these noisy estimates, which are really the best?"""

import lazy_loader

import ebrank.core.forking  # noqa: F401 (it must see each fork)

# The public names are listed in __init__.pyi, and load on first use (SPEC 1).
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
