"""The quantities of Barron (1988) and Martin and Hong, for a fixed prior and a known density."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
