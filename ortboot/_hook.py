"""The import hook: preloads before onnxruntime is imported, and aliases its submodules.

This runs on `import ortboot`, so it imports only what the interpreter has loaded already. Python
calls a finder under its global import lock, so ours imports nothing: that is left to its loaders.
"""

import os
import sys

from . import _process

if sys.platform == "win32":
    from . import _visual_cpp

    _runtimes = _visual_cpp.Search()

TYPE_CHECKING = False  # Importing `typing` would cost more than all the rest of this import.
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Taken now: with Python's lazy imports, their first use would otherwise be an import in a finder.
state = _process.state
this_thread = _process.this_thread

_WATCHED = ("onnxruntime", "onnxruntime_genai")  # The second opens onnxruntime's library itself.
_OWN_SPEC: "Any" = sys.modules["ortboot"].__spec__


def install() -> None:
    """Put the hook in place, once. If onnxruntime is imported already, preload now."""
    if not this_thread.is_preloading:  # Then the import is ours, and not the program's.
        state.guards_runtime = sys.platform == "win32"
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        state.stamp_at_import = _process.stamp(sys.modules.get("onnxruntime"))
        if any(name in sys.modules for name in _WATCHED):
            _preload()
    patch_if_wanted()


def patch_if_wanted() -> None:
    """Act on the variables, on patch() and on the flags of `ortboot run`."""
    if state.patches_sessions:
        with _process.lock:
            from ._launch import apply_if_wanted
        apply_if_wanted()


def stand_by() -> None:
    """For a program that has not imported ortboot: keep the hook, and take the package away.

    Tools that look through every module, as pickle does, would import onnxruntime by way of it.
    """
    sys.modules.pop("ortboot", None)
    state.guards_runtime = False


def import_onnxruntime() -> "ModuleType":
    """Import onnxruntime. If it will not import, say why."""
    try:
        import onnxruntime
    except ImportError as error:
        if _is_refused_dll(error.__cause__):  # Our loader has said why.
            raise
        raise ImportError(_explained(error)) from error
    return onnxruntime  # type: ignore[no-any-return]


def _explained(error: BaseException) -> str:
    with _process.lock:
        from ._wording import explain_import
    return explain_import(error)


def _is_refused_dll(error: BaseException | None) -> bool:
    """Whether this is how Python passes on a refusal of Windows's loader, which names no cause."""
    return isinstance(error, ImportError) and str(error).startswith("DLL load failed")


def _raise_with_cause(error: ImportError) -> None:
    """Raise the error again with its cause in it. If the cause cannot be had, return."""
    if _process.is_switched_on("ORTBOOT_DISABLE") or this_thread.skips_preload:
        return
    if "ortboot" not in sys.modules:  # It stands by, and the preload has taken it away again.
        return
    try:
        message = _explained(error)
    except Exception:  # A fault of ours must not hide another's error.
        return
    if str(error) not in message:  # Programs look for Python's own words.
        message = f"{error}\n{message}"
    raise ImportError(message, name=error.name, path=error.path) from error


def _guard_runtime(module: str) -> None:
    """On Windows, before a top-level import: see that no old C++ runtime gets in first."""
    if module in sys.stdlib_module_names or "onnxruntime" in sys.modules:
        return  # The first links no C++ runtime, and the second has one already.
    if _process.is_switched_on("ORTBOOT_DISABLE"):
        return
    if sys.platform == "win32":
        try:
            state.guards_runtime = not _visual_cpp.forestall(module, _runtimes)
        except Exception:  # A fault of ours must not fail another's import.
            state.guards_runtime = False


def _preload() -> None:
    """The automatic preload, unless it is switched off. It never raises."""
    if _process.is_switched_on("ORTBOOT_DISABLE") or this_thread.skips_preload:
        return
    try:
        _run_preload()
    except Exception as error:  # A fault of ours must not fail another's import.
        if logging := sys.modules.get("logging"):
            logging.getLogger("ortboot").debug("the automatic preload failed: %r", error)


def _run_preload() -> None:
    was_standing_by = "ortboot" not in sys.modules
    this_thread.is_preloading = True
    try:
        import ortboot  # noqa: F401  # Wait for it here: its importer may want the lock.

        with _process.lock:
            from ._preload import automatically
        automatically()
    finally:
        this_thread.is_preloading = False
        if was_standing_by and _is_another_ortboot(_find("ortboot", None)):
            stand_by()


def _spec_for_ortboot() -> "ModuleSpec | None":
    """After stand_by(), a program gets the ortboot that it would get without the hook."""
    spec = None
    if not this_thread.is_preloading:
        spec = _find("ortboot", None)
    if spec and _is_another_ortboot(spec):
        spec.loader = _SuccessorsLoader(spec.loader)  # type: ignore[assignment]
        return spec

    # It may be on no path, if `ortboot run` has brought it. It may also have been uninstalled.
    if spec is None and not os.path.exists(_OWN_SPEC.origin):
        return None
    return _OWN_SPEC  # type: ignore[no-any-return]


def _is_another_ortboot(spec: "ModuleSpec | None") -> bool:
    if not spec or not spec.origin:  # With no origin, it is a mere folder of that name.
        return False
    return os.path.realpath(spec.origin) != os.path.realpath(str(_OWN_SPEC.origin))


def _find(name: str, path: "Sequence[str] | None") -> "ModuleSpec | None":
    """What the other finders make of a name."""
    # Other hooks (tracers, for one) answer by asking every finder in turn, ours included.
    this_thread.is_finding = True
    try:
        for finder in sys.meta_path:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path)):
                return spec
        return None
    finally:
        this_thread.is_finding = False


class _Finder:
    """The hook itself, which stands first on sys.meta_path."""

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if this_thread.is_finding:
            return None
        if state.guards_runtime and path is None:
            _guard_runtime(name)
        if name in _WATCHED and name not in sys.modules:
            spec = _find(name, path)
            if spec and spec.loader:
                # find_spec() may be a mere probe, so the preload waits for the loader.
                spec.loader = _PreloadingLoader(spec.loader)  # type: ignore[assignment]
            return spec
        if name == "ortboot":
            return _spec_for_ortboot()
        if name.startswith("ortboot.") and not name.startswith("ortboot._"):
            return _alias(name, path)
        return None


class _StandInLoader:
    """Stands in for a module's loader until the import really happens."""

    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def _step_aside(self, module: "Any") -> None:
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader


class _SuccessorsLoader(_StandInLoader):
    """Takes this ortboot out of the process before another one is imported."""

    def exec_module(self, module: "Any") -> None:
        self._step_aside(module)
        sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        for name in list(sys.modules):
            if name.startswith("ortboot."):
                del sys.modules[name]
        self._loader.exec_module(module)


class _PreloadingLoader(_StandInLoader):
    """Preloads before onnxruntime's own code runs."""

    def exec_module(self, module: "Any") -> None:
        self._step_aside(module)
        try:
            _preload()
            self._loader.exec_module(module)
        except BaseException as error:  # By the next try, the installation may be another.
            state.import_failed = True
            state.preload_is_complete = False
            if module.__name__ == "onnxruntime" and _is_refused_dll(error):
                _raise_with_cause(error)  # type: ignore[arg-type]
            raise
        if module.__name__ == "onnxruntime":
            state.import_failed = False
            state.stamp_at_import = _process.stamp(module)
            patch_if_wanted()
        elif tally := sys.modules.get("ortboot._tally"):
            tally.note(tally.GENAI)


def _alias(name: str, path: "Sequence[str] | None") -> "ModuleSpec | None":
    """A spec for `ortboot.x.y` that describes `onnxruntime.x.y`."""
    real_name = "onnxruntime" + name.removeprefix("ortboot")
    package = _spec_of("onnxruntime", None)
    if name.count(".") == 1:  # `path` is ortboot's own folder.
        path = getattr(package, "submodule_search_locations", None) or []
    real = _spec_of(real_name, path)
    if not real and package and not state.import_failed:
        return None  # Otherwise the loader will say why onnxruntime does not import.

    spec: ModuleSpec = type(_OWN_SPEC)(name, _AliasLoader(real_name, real))
    if real:
        spec.origin = real.origin
        spec.has_location = real.has_location
        spec.submodule_search_locations = real.submodule_search_locations
    return spec


def _spec_of(name: str, path: "Sequence[str] | None") -> "ModuleSpec | None":
    """The spec of a module that is imported, or else the one that an import would find."""
    return getattr(sys.modules.get(name), "__spec__", None) or _find(name, path)


class _AliasLoader:
    """Makes `ortboot.x.y` the very module that `onnxruntime.x.y` is."""

    def __init__(self, name: str, spec: "Any") -> None:
        self._name = name
        self._spec = spec

    def create_module(self, spec: "ModuleSpec") -> "ModuleType":
        import_onnxruntime()
        __import__(self._name)
        self._spec = sys.modules[self._name].__spec__
        return sys.modules[self._name]

    def exec_module(self, module: "ModuleType") -> None:
        module.__spec__ = self._spec  # Python has just put the alias's spec there.
        # To import a submodule binds it to its package, over any function of that name. So those
        # that are imported already must count as imported under the alias too.
        for name, child in sys.modules.copy().items():
            if name.startswith(f"{self._name}."):
                sys.modules.setdefault("ortboot" + name.removeprefix("onnxruntime"), child)

    def get_code(self, name: str) -> "Any":  # For `python -m`.
        import_onnxruntime()
        return self._spec.loader.get_code(self._name)

    def get_data(self, path: str) -> "Any":  # For pkgutil.
        return self._spec.loader.get_data(path)
