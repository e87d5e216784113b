"""Session-based recommendation: given the items a visitor just viewed, rank what they will buy next."""

import lazy_loader

from sessionrank.builtin_components import register_builtin_components

# __init__.pyi lists the public names. Each is imported lazily, to minimize the CLI's startup time.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_builtin_components()
