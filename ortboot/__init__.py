"""Make onnxruntime find its CUDA libraries, and get sessions that are verified to be on the GPU.

    sess = ortboot.session("model.onnx")    # on the GPU, or an error that says why
    sess = ortboot.tune("model.onnx")       # the same, and fast at any shape
    import ortboot as ort                   # instead of `import onnxruntime as ort`
    ortboot.patch(require_gpu=True)         # verify the sessions that libraries make

Importing this package only installs a hook, which preloads the libraries when onnxruntime is first
imported. On Windows it also keeps a package's old C++ runtime from breaking that import. Every name
that is not ortboot's own is onnxruntime's.
"""

import sys as _sys

from . import _hook, _process

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this import.
if TYPE_CHECKING:
    from typing import Any

    from onnxruntime import *  # noqa: F403

    from ._doctor import cuda_available as cuda_available
    from ._doctor import diagnose as diagnose
    from ._errors import GpuUnavailableError as GpuUnavailableError
    from ._errors import OrtbootError as OrtbootError
    from ._errors import OrtbootWarning as OrtbootWarning
    from ._launch import patch as patch
    from ._onnxruntime_names import *  # noqa: F403
    from ._preload import preload as preload
    from ._report import Device as Device
    from ._report import Finding as Finding
    from ._report import Library as Library
    from ._report import Report as Report
    from ._session import best_providers as best_providers
    from ._session import session as session
    from ._session import verify as verify
    from ._tune import Tuning as Tuning
    from ._tune import tune as tune
    from ._tune.tuned import TunedSession as TunedSession

    __version__: str

# The module that has each of ortboot's own names. It is imported when one of them is first used.
_OWN_NAMES = {
    "Device": "_report",
    "Finding": "_report",
    "Library": "_report",
    "Report": "_report",
    "GpuUnavailableError": "_errors",
    "OrtbootError": "_errors",
    "OrtbootWarning": "_errors",
    "preload": "_preload",
    "patch": "_launch",
    "cuda_available": "_doctor",
    "diagnose": "_doctor",
    "best_providers": "_session",
    "session": "_session",
    "verify": "_session",
    "tune": "_tune",
    "TunedSession": "_tune.tuned",
    "Tuning": "_tune",
}


def _import_own(name: str) -> "Any":
    """Import one of our modules. These are import statements, so that bundlers can follow them."""
    if name == "_tune.tuned":
        _look_up("InferenceSession")  # Its base. onnxruntime is never imported under the lock.
    with _process.lock:
        if name == "_report":
            import ortboot._report
        elif name == "_errors":
            import ortboot._errors
        elif name == "_preload":
            import ortboot._preload
        elif name == "_launch":
            import ortboot._launch
        elif name == "_doctor":
            import ortboot._doctor
        elif name == "_session":
            import ortboot._session
        elif name == "_tune":
            import ortboot._tune
        else:
            import ortboot._tune.tuned  # noqa: F401
    return _sys.modules[f"ortboot.{name}"]


def _look_up(name: str) -> "Any":
    """One of ortboot's own names, or else onnxruntime's."""
    if name in _OWN_NAMES:
        value = getattr(_import_own(_OWN_NAMES[name]), name)
        globals()[name] = value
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
        raise _import_own("_errors").NameUnavailableError(str(error)) from error


def __dir__() -> list[str]:
    try:
        theirs = dir(_hook.import_onnxruntime())
    except ImportError:
        return sorted({*globals(), *_OWN_NAMES} - {"TunedSession"})
    public = [name for name in theirs if not name.startswith("_")]
    return sorted({*globals(), *_OWN_NAMES, *public})


if not TYPE_CHECKING:  # Given this, a type checker would pass any misspelt name.
    __getattr__ = _look_up
del TYPE_CHECKING

_hook.install()
