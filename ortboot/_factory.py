"""The session factory: a plain InferenceSession that is on the GPU, or an error that says why."""

from __future__ import annotations

import contextlib
import functools
import re
import warnings
from typing import TYPE_CHECKING, Any

from . import _driver, _early, _findings, _hook, _models, _preloader, _providers, _verify
from ._catalog import group_of
from ._errors import GpuUnavailableError, OrtbootWarning
from ._planner import File
from ._providers import CPU, CUDA, GPU, Providers
from ._survey import Role, Survey

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions


def make(
    model: str | bytes,
    options: SessionOptions | None,
    request: Providers,
    kwargs: dict[str, Any],
    *,
    allow_cpu: bool,
) -> InferenceSession:
    try:
        return _verified(model, options, request, kwargs)
    except GpuUnavailableError as error:
        if any(finding.code == "import-failed" for finding in error.findings) or not _imports():
            raise
        unavailable = error
    if not allow_cpu:
        _parse(model, options)
        raise unavailable
    sess = _create(model, options, {CPU: request.get(CPU, {})}, kwargs)
    warnings.warn(f"Running on the CPU. {unavailable}", OrtbootWarning, stacklevel=3)
    return sess


def _verified(
    model: str | bytes, options: SessionOptions | None, request: Providers, kwargs: dict[str, Any]
) -> InferenceSession:
    survey = prepare(request)
    options = _verify.recording(options)
    expected = _verify.operators_in(model, 2**20) if CUDA in request else set()
    with contextlib.ExitStack() as stack:
        if expected and survey.driver_works:
            stack.enter_context(_early.meanwhile(lambda: _warm_up(expected, request, survey)))
        try:
            sess = _create(model, options, _with_defaults(request, survey), kwargs)
        except Exception as error:
            _verify.translate(error, request)
            raise
    _verify.check(sess, next(iter(request)), survey)
    return sess


def prepare(request: Providers) -> Survey:
    """Load the libraries, import onnxruntime, and raise if the first provider cannot work."""
    first = next(iter(request))
    if request.keys().isdisjoint(GPU):
        survey = _preloader.load(_preloader.confirm_gpu, tensorrt=False)
    else:
        tensorrt = _providers.tensorrt(request)
        survey = _preloader.load(_add_driver, tensorrt=tensorrt, choose=_up_front)
        survey = survey._replace(device_id=_providers.device(request))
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


def _add_driver(survey: Survey) -> Survey:
    survey, build = survey._replace(driver=_driver.inspect()), survey.build
    if build and build.provider and build.crashes_without_gpu and survey.driver_works:
        return survey._replace(driver=_driver.start())  # Load nothing until a GPU is seen.
    return survey


def _up_front(survey: Survey) -> list[File]:
    """All but NVRTC, which costs 30 MB. It follows once the model is seen to have a use for it."""
    names = [
        name
        for name in _preloader.wanted(survey)
        if survey.needs[name] is not Role.LAZY or group_of(name).family != "nvrtc"
    ]
    return _preloader.without_parts(survey, names)


def _warm_up(operators: set[str], request: Providers, survey: Survey) -> None:
    """Load the parts of cuDNN, and let it set itself up, which the first run would wait for."""
    survey = _verify.load_for(operators, survey)
    quick = survey.build and survey.build.searches_by_heuristic and next(iter(request)) == CUDA
    if quick and "Conv" in operators and not _findings.explain(survey):
        _convolve_once(survey.device_id)


@functools.cache
def _convolve_once(device_id: int) -> None:
    import numpy
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    request = _providers.normalise([CUDA], [{"cudnn_conv_algo_search": "HEURISTIC"}], device_id)
    with contextlib.suppress(Exception):  # The caller's own session will meet the same fault.
        sess = _create(_models.CONV, options, request, {})
        sess.run(None, {"input": numpy.zeros((1, 3, 32, 32), "float32")})


def _with_defaults(request: Providers, survey: Survey) -> Providers:
    if CUDA not in request or not survey.build:
        return request
    defaults = {}
    if survey.build.searches_by_heuristic:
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
        # Only initialising opens external data. With the caller's options it could write files.
        if options is None:
            parsed.initialize_session([CPU], [{}], set())
    except Exception as error:
        # The GPU provider might have brought an operator that the CPU lacks.
        if not re.search("not a registered|NOT_IMPLEMENTED|EPContext", str(error)):
            raise
