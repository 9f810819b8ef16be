"""Chooses, once, between the two modules of one shape that know the operating system."""

import sys

if sys.platform == "win32":
    from . import _windows as host
else:
    from . import _linux as host

__all__ = ["host"]
