"""Where to look, in order of preference. Every source is recognised by its folders alone."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ._build import Build
from ._files import children, identity
from ._platform import host

_PREFIX_VARIABLES = (
    *("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR", "CUDAToolkit_ROOT"),
    *("CUDNN_PATH", "CUDNN_HOME", "CUDNN_ROOT", "CUDNN_DIR"),
    *("TENSORRT_HOME", "TENSORRT_PATH", "TENSORRT_ROOT", "TENSORRT_DIR", "TRT_LIBPATH"),
)


class Folder(NamedTuple):
    path: str
    source: str
    site: str | None = None  # For a wheel's folder: where its metadata lies.
    vouched: bool = False  # Take its libraries to be for the right CUDA, unless they say otherwise.
    torch: bool = False  # The installed torch loads from here.


def search_order(build: Build, loaded: Iterable[str]) -> list[Folder]:
    """The folders that exist, each once. What is loaded wins later, in the planner."""
    unique: dict[object, Folder] = {None: Folder("", "")}
    in_process = (Folder(os.path.dirname(path), "process") for path in loaded)
    for folder in (*_all(build), *in_process):
        unique.setdefault(identity(folder.path), folder)
    del unique[None]
    return list(unique.values())


def sites(build: Build | None) -> list[str]:
    """sys.path, without the current directory unless onnxruntime itself is installed there."""
    home = build and identity(os.path.dirname(build.folder))
    here = identity(os.curdir)
    return [
        os.path.abspath(entry)
        for entry in sys.path
        if isinstance(entry, str)
        and (found := identity(entry or os.curdir))
        and (found == home or (os.path.isabs(entry) and found != here))
    ]


def torch_site(candidates: Iterable[str]) -> str | None:
    return next((s for s in candidates if os.path.isdir(os.path.join(s, "torch", "lib"))), None)


def _all(build: Build) -> Iterator[Folder]:
    yield from _below(host.entries("ORTBOOT_PATH"), "ORTBOOT_PATH", vouched=True)
    if bundle := getattr(sys, "_MEIPASS", None):  # PyInstaller
        for folder in (*_wheels(bundle), Folder(bundle, "")):
            yield folder._replace(source="bundle", vouched=True)
    if host.system_comes_first():
        yield from (Folder(path, "system", vouched=True) for path in host.system_folders())

    searched = sites(build)
    if site := torch_site(searched):
        yield Folder(os.path.join(site, "torch", "lib"), "torch", vouched=True, torch=True)
        # A CUDA torch reaches the wheels beside it through its run path.
        if children(os.path.join(site, "torch", "lib"), "libtorch_cuda"):
            yield from (folder._replace(vouched=True, torch=True) for folder in _wheels(site))
    for site in searched:
        yield from _wheels(site)

    prefixes = [sys.prefix, sys.base_prefix]
    ours = [prefix for prefix in prefixes if os.path.isdir(os.path.join(prefix, "conda-meta"))]
    yield from _below([*ours, *host.entries("CONDA_PREFIX")], "conda")

    versioned = sorted(
        (name for name in os.environ if name.startswith("CUDA_PATH_V")), reverse=True
    )
    for variable in (*_PREFIX_VARIABLES, *versioned):
        yield from _below(host.entries(variable), variable)
    yield from (Folder(path, host.SEARCH_PATH) for path in host.entries(host.SEARCH_PATH))

    runpath = filter(os.path.isabs, build.runpath)
    yield from (Folder(path, "system") for path in (*runpath, *host.system_folders()))
    toolkits = [
        os.path.dirname(os.path.dirname(os.path.realpath(nvcc)))
        for path in host.entries("PATH")
        if os.path.isfile(nvcc := os.path.join(path, "nvcc"))
    ]
    yield from _below(toolkits, "PATH")


def _below(prefixes: Iterable[str], source: str, *, vouched: bool = False) -> Iterator[Folder]:
    for prefix in prefixes:
        for path in host.library_folders(prefix):
            yield Folder(path, source, vouched=vouched)


def _wheels(site: str) -> Iterator[Folder]:
    for component in children(os.path.join(site, "nvidia")):
        yield from (Folder(path, "wheel", site) for path in host.library_folders(component)[1:])
    for name in ("tensorrt_libs", "tensorrt"):
        yield Folder(os.path.join(site, name), "wheel", site)
