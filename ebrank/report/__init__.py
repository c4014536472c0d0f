"""Plots, and the report that puts them on one page: start with `write_report`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
