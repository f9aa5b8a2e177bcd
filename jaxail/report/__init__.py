"""Tables and figures. They are made from plain data, and know nothing of learners."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["draw"])
