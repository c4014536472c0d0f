"""Is there any signal, and which findings can be trusted? The methods of Cox (2011)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
