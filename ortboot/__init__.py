"""Make onnxruntime find its CUDA libraries, and get sessions that are verified to be on the GPU.

    sess = ortboot.session("model.onnx")    # on the GPU, or an error that says why
    import ortboot as ort                   # instead of `import onnxruntime as ort`

Importing this package only installs a hook, which preloads the libraries when onnxruntime is first
imported. Every name that is not ortboot's own is onnxruntime's.
"""

from __future__ import annotations

from . import _hook

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this import.
if TYPE_CHECKING:
    from typing import Any

    from onnxruntime import *  # noqa: F403

    from ._diagnose import cuda_available as cuda_available
    from ._diagnose import diagnose as diagnose
    from ._errors import GpuUnavailableError as GpuUnavailableError
    from ._errors import OrtbootError as OrtbootError
    from ._errors import OrtbootWarning as OrtbootWarning
    from ._preloader import preload as preload
    from ._report import Finding as Finding
    from ._report import Library as Library
    from ._report import Report as Report
    from ._session import session as session
    from ._verify import verify as verify
del TYPE_CHECKING, annotations

_HOMES = {
    "Finding": "_report",
    "GpuUnavailableError": "_errors",
    "Library": "_report",
    "OrtbootError": "_errors",
    "OrtbootWarning": "_errors",
    "Report": "_report",
    "cuda_available": "_diagnose",
    "diagnose": "_diagnose",
    "preload": "_preloader",
    "session": "_session",
    "verify": "_verify",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = value = getattr(_hook.own_module(_HOMES[name]), name)
        return value
    if name == "__all__":
        return [name for name in __dir__() if not name.startswith("_")]
    if name.startswith("_") and name not in ("__version__", "__author__"):
        # Tools probe for private names. That must not import onnxruntime.
        raise AttributeError(f"module 'ortboot' has no attribute {name!r}")
    try:
        return getattr(_hook.import_onnxruntime(), name)
    except ImportError as error:
        # As an AttributeError, because hasattr() and pickle look through every imported module.
        raise _hook.own_module("_errors").NameUnavailableError(str(error)) from error


def __dir__() -> list[str]:
    try:
        theirs = dir(_hook.import_onnxruntime())
    except ImportError:
        theirs = []
    return sorted({*globals(), *_HOMES, *(name for name in theirs if not name.startswith("_"))})


_hook.install()
