"""The ways into others' programs: patch(), and the commands `run` and `enable`.

`sessions` is what all of them patch onnxruntime with. `startup` and `exit_status` work inside a
program that `run` has started, and `pyinstaller` has the hooks for a bundle.
"""

from __future__ import annotations

import contextlib
import sys

from .. import _process


def patch(*, require_gpu: bool | None = None, tune: bool | None = None) -> None:
    """Verify or tune every session that this process makes from now on, whichever library makes it.

    This overrides the variables ORTBOOT_REQUIRE_GPU and ORTBOOT_TUNE. What is left out stays as it
    is. Call it before or after onnxruntime is imported, and from any thread. It loads nothing, and
    starts no CUDA.

    Args:
        require_gpu: With True, a session that names no provider gets the best GPU, and one that
            cannot have the GPU raises `GpuUnavailableError`. One that names only the CPU is left
            alone, as long as a GPU can work. False switches that off again.
        tune: With True, each session on CUDA gets what `tune()` gives with no examples.

    Example:
        >>> ortboot.patch(require_gpu=True, tune=True)
        >>> import fastembed
    """
    if require_gpu is None and tune is None:
        raise TypeError("patch() needs require_gpu, tune or both")
    for name, value in (("require_gpu", require_gpu), ("tune", tune)):
        if value is not None and not isinstance(value, bool):
            raise TypeError(f"{name} must be True or False, not {value!r}")

    if require_gpu is not None:
        _process.state.require_gpu = require_gpu
    if tune is not None:
        _process.state.tune = tune
    apply_if_wanted()


def apply_if_wanted() -> None:
    """Patch onnxruntime if that is asked for. If it is not imported yet, the hook calls again."""
    state = _process.state
    if state.is_gpu_asked_for:
        _process.note_top_process()
    if not state.patches_sessions or not _has_import_begun():
        return

    # Another thread may be importing it, and have begun before there was a hook. Wait for that.
    with contextlib.suppress(ImportError):
        import onnxruntime  # noqa: F401
    import ortboot  # noqa: F401  # The hook may have stood by. Its importer may want the lock.

    with _process.lock:
        from . import sessions  # Not at the top: it is slow to import.
    sessions.apply()


def _has_import_begun() -> bool:
    """Python takes a module's lock before it looks for it, and lists the module only after."""
    locked = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
    return "onnxruntime" in locked or "onnxruntime" in sys.modules
