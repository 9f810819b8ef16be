"""Imports ortboot as Python starts. `ortboot run` puts this folder on PYTHONPATH.

Every Python that the program starts runs this, whatever its version and its packages. So it
has no annotations, and no syntax that an old Python would refuse.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


def _boot():  # type: ignore[no-untyped-def]
    """Arrange for the preload to run when the program imports onnxruntime."""
    _make_ortboot_importable()  # type: ignore[no-untyped-call]
    from ortboot import _hook, _process

    _process.state.is_under_run = True
    _process.state.varying_shapes = _process.is_switched_on("_ORTBOOT_VARYING_SHAPES")
    if "_ORTBOOT_TALLY" in os.environ:
        from ortboot import _tally

        _tally.start()
        if _tally.is_top_python():
            from ortboot._launch import exit_status

            exit_status.arrange()
    _hook.patch_if_wanted()
    _hook.stand_by()
    _process.state.guards_runtime = sys.platform == "win32"  # As with `import ortboot` on top.


def _make_ortboot_importable():  # type: ignore[no-untyped-def]
    """An environment that has no ortboot gets this one package from ours, and nothing else."""
    import importlib.util  # Not at the top: Python 2 has none.

    if importlib.util.find_spec("ortboot") is not None:
        return
    source = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
    spec = importlib.util.spec_from_file_location("ortboot", source)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules["ortboot"] = module
    spec.loader.exec_module(module)


def _run_hidden_sitecustomize():  # type: ignore[no-untyped-def]
    """Hand over to the sitecustomize that this one hides, if there is one."""
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise  # There is one, and an import of its own failed.
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        _boot()  # type: ignore[no-untyped-call]
finally:
    _run_hidden_sitecustomize()  # type: ignore[no-untyped-call]
