"""This Python environment as a whole: where its packages go, and what kind it is."""

import os
import site
import sys
import sysconfig

from . import host
from .files import children, identity

FIX_FOLDER = ".ortboot-fix"  # In site-packages, while `doctor --fix` works.
MAKE_A_VENV = "Make a virtual environment (python -m venv .venv), and run this there."
MANAGED = f"This Python is externally managed, by the system's packages. {MAKE_A_VENV}"


def is_externally_managed() -> bool:
    """Whether this is a system's Python that installers are told to leave alone (PEP 668)."""
    marker = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    return sys.prefix == sys.base_prefix and os.path.isfile(marker)


def is_bundled() -> bool:
    """Whether this is an application that PyInstaller or Nuitka has built."""
    return getattr(sys, "frozen", False) or "__compiled__" in globals()


def paths() -> dict[str, str]:
    """Where packages go. Outside a venv that is the user's folder, if pip has been using that."""
    usual = sysconfig.get_paths()
    if sys.prefix != sys.base_prefix or not site.ENABLE_USER_SITE:
        return usual
    # Only a ._pth file isolates a Python and leaves the user's folder on: -I switches that off.
    if sys.flags.isolated:  # The folder is then another Python's.
        return usual

    user = sysconfig.get_paths(sysconfig.get_preferred_scheme("user"))
    user_site = user["purelib"]
    if children(user_site, "onnxruntime") or children(user_site, FIX_FOLDER):
        return user
    if os.path.isdir(user_site) and not may_write_in(usual["purelib"]):
        return user
    return usual


def is_user_site(folder: str) -> bool:
    return identity(folder) == identity(site.getusersitepackages())


def may_write_in(folder: str | os.PathLike[str]) -> bool:
    """Whether this user may add a file to a folder. Nothing is written to find that out."""
    return host.may_write_in(os.fspath(folder))


def in_notebook() -> bool:
    """Whether this is an IPython kernel, or the doctor's child of one."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    if get_ipython is not None and hasattr(get_ipython(), "kernel"):
        return True
    return "_ORTBOOT_NOTEBOOK" in os.environ
