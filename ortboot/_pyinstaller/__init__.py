"""PyInstaller support, which it finds through the `pyinstaller40` entry point."""

from __future__ import annotations

import os

from .. import _build, _models, _survey
from .._files import children
from .._platform import host
from .._survey import Role


def hook_dirs() -> list[str]:
    return [os.path.dirname(__file__)]


def modules() -> list[str]:
    """The library's modules, which it imports by name. The command line stays out."""
    package = os.path.dirname(os.path.dirname(__file__))
    names = (os.path.basename(path) for path in children(package, "_") if path.endswith(".py"))
    return ["onnxruntime", *(f"ortboot.{n[:-3]}" for n in names if not n.startswith("__"))]


def datas() -> list[tuple[str, str]]:
    """The test models, and the files that tell the frozen app about its onnxruntime."""
    found = [(path, "ortboot/_models") for path in (_models.CONV, _models.MATMUL)]
    if build := _build.read():
        found += [(package.path, os.path.basename(package.path)) for package in build.packages]
        found += [(path, "onnxruntime/capi") for path in children(f"{build.folder}/capi", "_ld_")]
    return found


def binaries() -> list[tuple[str, str]]:
    """The providers, and every file of the plan."""
    build = _build.read()
    if not build or not build.provider:
        return []
    survey = _survey.take(build, None, tensorrt=None)
    names = survey.names(Role.IMPORT, Role.LINK, Role.LAZY)
    providers = ["shared", "cuda"]
    if build.tensorrt_needs and survey.plan.has(build.tensorrt_needs):
        names += survey.names(Role.SPARE)
        providers.append("tensorrt")

    def place(path: str) -> str:
        # A wheel's folder keeps its place, so that a bundled torch shares the one copy.
        parts = os.path.dirname(path).split(os.sep)
        below = parts[parts.index("site-packages") + 1 :] if "site-packages" in parts else []
        return os.path.join(*below) if below else os.curdir

    capi = os.path.join(build.folder, "capi")
    paths = [os.path.join(capi, host.PROVIDER.format(name)) for name in providers]
    return [
        *((path, "onnxruntime/capi") for path in paths if os.path.exists(path)),
        *((file.path, place(file.path)) for file in survey.plan.files(names)),
    ]


def absent() -> list[str]:
    survey = _survey.take(_build.read(), None, tensorrt=None)
    return [missing.name for missing in survey.missing(fatal=True)]
