"""Logs of decisions in, and policies out. Nothing here imports JAX until it is asked for arrays."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
