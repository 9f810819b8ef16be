"""The import hook: preloads before onnxruntime is imported, and aliases its submodules.

This runs on `import ortboot`, so it imports only what the interpreter has loaded already.
"""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Held while ortboot changes the process. A fork waits for it, so that no child inherits half a
# preload. Never log under it: `logging` takes a lock of its own for a fork, and the two deadlock.
lock = _thread.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=lock.acquire,
        after_in_parent=lock.release,
        after_in_child=lock._at_fork_reinit,  # type: ignore[attr-defined]
    )

preloaded = False  # Set by any preload. The automatic one then has nothing to add.
after_import: list[Callable[[], None]] = []


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
    if "onnxruntime" in sys.modules:
        _preload()


def own_module(name: str) -> ModuleType:
    with lock:
        return _import(f"ortboot.{name}")


def import_onnxruntime(submodule: str = "") -> ModuleType:
    """Import onnxruntime or a submodule of it. If onnxruntime will not import, say why."""
    try:
        module = _import("onnxruntime")
    except ImportError as error:
        raise ImportError(own_module("_findings").explain_import(error)) from error
    return _import(f"onnxruntime.{submodule}") if submodule else module


def find_onnxruntime() -> ModuleSpec | None:
    """What `import onnxruntime` would import, without importing it."""
    for finder in sys.meta_path:
        if isinstance(finder, _Finder) or not hasattr(finder, "find_spec"):
            continue
        if spec := _ask(finder):
            return spec
    return None


_asking = _thread._local()


def _ask(finder: Any) -> ModuleSpec | None:
    # Other hooks (tracers, for one) answer by asking every finder in turn, ours included.
    _asking.now = True
    try:
        spec: ModuleSpec | None = finder.find_spec("onnxruntime", None)
    finally:
        _asking.now = False
    return spec


def _import(name: str) -> ModuleType:
    __import__(name)
    return sys.modules[name]


def _preload() -> None:
    if os.environ.get("ORTBOOT_DISABLE", "").strip(" \"'").lower() in ("", "0", "false", "no"):
        own_module("_preloader").preload_automatically()


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "onnxruntime":
            if name in sys.modules or getattr(_asking, "now", False):
                return None
            spec = find_onnxruntime()
            if spec and spec.loader:
                # find_spec() may be a mere probe, so the preload waits for the loader.
                spec.loader = _PreloadingLoader(spec.loader)  # type: ignore[assignment]
            return spec
        if name.startswith("ortboot.") and not name.startswith("ortboot._"):
            return _AliasLoader.spec(name)
        return None


class _PreloadingLoader:
    """Stands in for onnxruntime's loader until the import really happens."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        _preload()
        self._loader.exec_module(module)
        for callback in after_import:
            callback()


class _AliasLoader:
    """Makes `ortboot.x.y` the very module that `onnxruntime.x.y` is."""

    @classmethod
    def spec(cls, name: str) -> ModuleSpec | None:
        import importlib.util

        import_onnxruntime()
        if importlib.util.find_spec("onnxruntime" + name.removeprefix("ortboot")) is None:
            return None
        return importlib.util.spec_from_loader(name, cls())  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_onnxruntime(module.__name__.removeprefix("ortboot."))
