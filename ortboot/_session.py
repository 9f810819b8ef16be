"""The session factory: a plain InferenceSession that is on the GPU, or an error that says why."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from . import _driver, _findings, _hook, _preloader, _providers, _verify
from ._catalog import group_of
from ._errors import GpuUnavailableError, OrtbootWarning
from ._planner import File
from ._providers import CPU, CUDA, GPU, TENSORRT, Providers
from ._survey import Role, Survey

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


def session(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: SessionOptions | None = None,
    providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None,
    provider_options: Sequence[dict[Any, Any]] | None = None,
    *,
    device_id: int | None = None,
    allow_cpu: bool = False,
    **kwargs: Any,
) -> InferenceSession:
    """Make an `onnxruntime.InferenceSession` that is verified to be on the GPU.

    Takes what `InferenceSession` takes. `providers` defaults to CUDA, and the first one named is
    verified. Run-time fallback to the CPU is off.

    Raises `GpuUnavailableError`, with the cause and a fix. With `allow_cpu=True` it gives one
    `OrtbootWarning` and a CPU session instead. A missing or broken model, or a mistyped provider
    option, is raised as what it is.
    """
    model = checked_model(path_or_bytes)
    request = _providers.normalise(providers, provider_options, device_id)
    try:
        return _verified(model, sess_options, request, kwargs)
    except GpuUnavailableError as error:
        if any(finding.code == "import-failed" for finding in error.findings) or not _imports():
            raise
        unavailable = error
    if not allow_cpu:
        _parse(model, sess_options)
        raise unavailable
    sess = _create(model, sess_options, {CPU: request.get(CPU, {})}, kwargs)
    warnings.warn(f"Running on the CPU. {unavailable}", OrtbootWarning, stacklevel=2)
    return sess


def checked_model(path_or_bytes: str | bytes | os.PathLike[str]) -> str | bytes:
    if isinstance(path_or_bytes, bytes):
        return path_or_bytes
    if not isinstance(path_or_bytes, (str, os.PathLike)):
        raise TypeError(f"the model must be a path or bytes, not {type(path_or_bytes).__name__}")
    path = os.fsdecode(path_or_bytes)
    if os.path.isdir(path):
        raise IsADirectoryError(f"the model is a folder, not a file: {path!r}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"the model is not a regular file: {path!r}")
    open(path, "rb").close()  # For the usual FileNotFoundError or PermissionError.
    return path


def _verified(
    model: str | bytes, options: SessionOptions | None, request: Providers, kwargs: dict[str, Any]
) -> InferenceSession:
    first = next(iter(request))
    with early_start(_providers.device(request)) as start:
        survey = prepare(request, start)
        options = _verify.recording(options)
        # The parts of cuDNN can load while the session is built.
        expected = _verify.operators_in(model, 2**20) if CUDA in request else set()
        with _meanwhile(lambda: _verify.load_for(expected, survey)) as begin:
            if expected and survey.driver_works:
                begin()
            try:
                sess = _create(model, options, _with_defaults(request, survey), kwargs)
            except Exception as error:
                _verify.translate(error, request)
                raise
    _verify.check(sess, first, survey)
    return sess


def prepare(request: Providers, start: Callable[[Survey], Survey]) -> Survey:
    """Load the libraries, import onnxruntime, and raise if the first provider cannot work."""
    first = next(iter(request))
    tensorrt = True if first == TENSORRT else None if TENSORRT in request else False
    if request.keys().isdisjoint(GPU):
        survey = _preloader.load(_preloader.confirm_gpu, tensorrt=False)
    else:
        survey = _preloader.load(start, tensorrt=tensorrt, choose=_up_front)
    _preloader.log(survey)
    # Until the model is known, no lazily opened library counts as needed.
    survey = survey._replace(used=frozenset())
    try:
        if survey.build and survey.plan.has(survey.names(Role.IMPORT)):
            import onnxruntime

            _providers.check_names(request, onnxruntime.get_all_providers())
    except (ImportError, AttributeError) as error:  # The latter, if its files are gone.
        survey = survey._replace(import_error=f"{type(error).__name__}: {error}")
    if first not in GPU and survey.build and survey.import_error is None:
        return survey
    if survey.driver_works:
        survey = survey._replace(driver=_driver.start())
    if _findings.explain(survey):  # So that one fix covers all, count cuDNN after all.
        raise GpuUnavailableError(_findings.explain(survey._replace(used=frozenset({"cudnn"}))))
    return survey


def _up_front(survey: Survey) -> list[File]:
    """All but NVRTC, which costs 30 MB. It follows once the model is seen to have a use for it."""
    names = [
        name
        for name in _preloader.wanted(survey)
        if survey.needs[name] is not Role.LAZY or group_of(name).family != "nvrtc"
    ]
    return _preloader.without_parts(survey, names)


@contextlib.contextmanager
def _meanwhile(work: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """Gives a way to begin, on a thread, work that only saves time. The thread ends in here."""
    thread = threading.Thread(target=work, name="ortboot")

    def begin() -> None:
        with contextlib.suppress(RuntimeError):  # No thread to be had: the work happens later.
            thread.start()

    try:
        yield begin
    finally:
        if thread.ident:
            thread.join()


@contextlib.contextmanager
def early_start(device_id: int) -> Iterator[Callable[[Survey], Survey]]:
    """Start CUDA on a thread, while this one loads libraries and imports onnxruntime."""

    def start(survey: Survey) -> Survey:
        survey, build = survey._replace(driver=_driver.inspect(), device_id=device_id), survey.build
        if not (build and build.provider and survey.driver_works):
            return survey
        if build.crashes_without_gpu:  # Its libraries must stay unloaded until a GPU is seen.
            survey = survey._replace(driver=_driver.start())
        if survey.driver_works and not build.damage and survey.plan.has(survey.names(Role.LINK)):
            begin()
        return survey

    with (
        contextlib.ExitStack() as releases,
        _meanwhile(lambda: releases.callback(_driver.open_context(device_id))) as begin,
    ):
        yield start


def _with_defaults(request: Providers, survey: Survey) -> Providers:
    if CUDA not in request or not survey.build:
        return request
    defaults = {}
    # From 1.20 on, EXHAUSTIVE only picks a slower heuristic, and pays for it at each new shape.
    if survey.build.release >= (1, 20):
        defaults["cudnn_conv_algo_search"] = "HEURISTIC"
    # If the provider came upon a cuDNN that we rejected, a missing part would abort the process.
    rejected = any(copy.group.family == "cudnn" for copy, _ in survey.plan.passed_over)
    if (rejected and not survey.chosen("cudnn")) or survey.unsuitable_kernels("cudnn"):
        defaults["enable_cudnn"] = "0"
    return {**request, CUDA: {**defaults, **request[CUDA]}}


class _Escape(Exception):
    """Carries an error past the `except` in InferenceSession.__init__."""


def _create(
    model: str | bytes, options: SessionOptions | None, request: Providers, kwargs: dict[str, Any]
) -> InferenceSession:
    """InferenceSession(...), but raising what it would print before it falls back to the CPU."""
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    # Before 1.23 there is no switch for that, so this one instance gets a wrapper for a moment.
    sess = InferenceSession.__new__(InferenceSession)
    create = sess._create_inference_session

    def create_or_escape(*arguments: Any) -> None:
        try:
            create(*arguments)
        except (ValueError, RuntimeError) as error:
            raise _Escape(error) from None

    sess._create_inference_session = create_or_escape
    try:
        sess.__init__(model, options, list(request), list(request.values()), **kwargs)
    except _Escape as escape:
        raise escape.args[0] from None
    finally:
        del sess._create_inference_session
    sess.disable_fallback()
    return sess


def _imports() -> bool:
    try:
        return hasattr(_hook.import_onnxruntime(), "InferenceSession")
    except ImportError:
        return False


def _parse(model: str | bytes, options: SessionOptions | None) -> None:
    """Raise onnxruntime's own error for a broken model. Nothing is optimised, run or written."""
    from onnxruntime.capi import _pybind_state as native

    plain = native.SessionOptions()
    plain.graph_optimization_level = native.GraphOptimizationLevel.ORT_DISABLE_ALL
    plain.log_severity_level, plain.intra_op_num_threads = 4, 1
    plain.add_session_config_entry("session.disable_prepacking", "1")
    try:
        parsed = native.InferenceSession(options or plain, model, isinstance(model, str), False)
        if (
            options is None
        ):  # Only this opens external data. The caller's options could write files.
            parsed.initialize_session([CPU], [{}], set())
    except Exception as error:
        # The GPU provider might have brought an operator that the CPU lacks.
        if not re.search("not a registered|NOT_IMPLEMENTED|EPContext", str(error)):
            raise
