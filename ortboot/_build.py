"""The installed onnxruntime and what it needs, read from its files without importing it."""

import os
import re
import sys
from typing import NamedTuple

from . import _catalog, _hook, _packages
from ._files import BadFileError, Header, Reader, children, listing, numbers, read_text
from ._packages import Package
from ._platform import host

# Every one of these installs the folder `onnxruntime`, over whatever is there.
_FLAVOURS = ("gpu", "directml", "openvino", "training", "rocm", "migraphx", "qnn", "webgpu")
_WHEELS = {
    "onnxruntime",
    "ort-nightly",
    "ort-nightly-gpu",
    *(f"onnxruntime-{f}" for f in _FLAVOURS),
}


class Build(NamedTuple):
    folder: str
    version: str
    packages: tuple[Package, ...] = ()
    extension: str | None = None  # The path of its compiled Python module.
    provider: str | None = None  # The CUDA provider's path. A CPU build has none.
    cuda: int | None = None
    import_needs: tuple[str, ...] = ()
    cuda_needs: tuple[str, ...] = ()
    tensorrt_needs: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    global_scope: bool = False  # The providers link nothing, and expect their symbols to be global.
    visual_cpp: tuple[int, ...] = ()  # The oldest msvcp140.dll that does not crash it.
    damage: str | None = None  # What is wrong with its own files.

    @property
    def release(self) -> tuple[int, ...]:
        return numbers(self.version)[:2]

    @property
    def crashes_without_gpu(self) -> bool:
        """These segfault in the provider's initialiser if it links and no GPU works."""
        return (1, 18) <= self.release <= (1, 22)

    @property
    def searches_by_heuristic(self) -> bool:
        """Here EXHAUSTIVE only picks a slower heuristic, and pays for it at each new shape."""
        return self.release >= (1, 20)

    @property
    def wheels(self) -> list[Package]:
        """Its packages that pip or uv installed. conda records one build under two names."""
        return [package for package in self.packages if package.installer != "conda"]

    def numpy_is_too_new(self) -> bool:
        """Under NumPy 2, a build for NumPy 1 fails to import, or (up to 1.16) crashes in run()."""
        if not self.extension or self.release >= (1, 19):
            return False
        numpy = _packages.everywhere().get("numpy")
        if not numpy or numbers(numpy.version) < (2,):
            return False
        with open(self.extension, "rb") as stream:  # An old release may have been rebuilt for 2.
            return b"numpy._core._multiarray_umath" not in stream.read()

    def __str__(self) -> str:
        return f"onnxruntime{'-gpu' if self.provider else ''} {self.version}".strip()


def read() -> Build | None:
    spec = getattr(sys.modules.get("onnxruntime"), "__spec__", None) or _hook.find_onnxruntime()
    folders = list(spec.submodule_search_locations or ()) if spec else []
    if not folders:
        return None
    folder = os.path.abspath(folders[0])
    siblings = _packages.in_site(os.path.dirname(folder), ("onnxruntime", "ort_nightly"))
    packages = tuple(package for package in siblings if package.name in _WHEELS)
    capi = os.path.join(folder, "capi")
    extensions = [
        path
        for path in children(capi, "onnxruntime_pybind11_state")
        if path.endswith((".so", ".pyd"))
    ]
    if not extensions and not packages:
        return None  # A stray folder of that name, such as an uninstall leaves.

    source = read_text(os.path.join(folder, "__init__.py"))
    versions = [rest.partition('"')[0] for rest in source.split('\n__version__ = "')[1:]]
    build = Build(folder, [*versions, *(package.version for package in packages), ""][0], packages)
    provider = os.path.join(capi, host.PROVIDER.format("cuda"))
    if os.path.lexists(provider):
        build = build._replace(provider=provider)
    try:
        if build.provider:
            build = _with_providers(build, provider)
        if not extensions or not (spec and spec.origin):
            raise BadFileError("some of its files are gone")
        if sys.platform != "darwin":
            build = _with_extension(build, extensions[0])
    except BadFileError as error:
        return build._replace(damage=str(error))
    return build._replace(damage=_overwritten(build, extensions))


def _header(path: str) -> Header:
    try:
        with Reader(path) as reader:
            return host.FORMAT.header(reader)
    except BadFileError as error:
        raise BadFileError(f"{os.path.basename(path)} {error}") from None


def _with_extension(build: Build, path: str) -> Build:
    header = _header(path)
    known = (*_catalog.FAMILIES, *_catalog.VISUAL_CPP)
    return build._replace(
        extension=path,
        import_needs=tuple(n for n in host.needs(header) if _catalog.group_of(n).family in known),
        # Visual C++ 14.40 changed std::mutex in a way that crashes on any older runtime.
        visual_cpp=(14, 40) if header.linker >= (14, 40) else (),
    )


def _with_providers(build: Build, provider: str) -> Build:
    capi = os.path.dirname(provider)
    header = _header(provider)
    cuda_needs = host.needs(header)
    try:
        tensorrt_needs = host.needs(_header(os.path.join(capi, host.PROVIDER.format("tensorrt"))))
    except BadFileError:
        tensorrt_needs = []
    # Up to 1.15 the Linux wheels link nothing. This script opens one list for each provider.
    script = read_text(os.path.join(capi, "_ld_preload.py"))
    opened = [re.findall(r'CDLL\("([^"/]+)"', block) for block in script.split("try:")[1:]]
    global_scope = bool(opened) and not cuda_needs
    if global_scope:
        cuda_needs, tensorrt_needs, *_ = *opened, []

    bundled = {host.canonical(name) for name in listing(capi)}
    majors = (_catalog.cuda_major(_catalog.group_of(name)) for name in cuda_needs)
    return build._replace(
        cuda=next(filter(None, majors), None),
        cuda_needs=tuple(name for name in cuda_needs if name not in bundled),
        tensorrt_needs=tuple(name for name in tensorrt_needs if name not in bundled),
        runpath=tuple(os.path.normpath(path.replace("$ORIGIN", capi)) for path in header.runpath),
        global_scope=global_scope,
    )


def _overwritten(build: Build, extensions: list[str]) -> str | None:
    """Whether the CPU wheel has replaced the GPU wheel's files, or taken them with it."""
    gpu_wheels = [package for package in build.packages if package.name.endswith("-gpu")]
    if not gpu_wheels:
        return None
    if not build.provider:
        return "its CUDA provider is gone"
    if len(build.packages) > 1 and len(build.wheels) > 1:
        sizes = gpu_wheels[-1].files()
        if not all(_packages.is_intact(path, sizes.get(path)) for path in extensions):
            return "the other wheel's files have replaced the GPU build's"
    return None
