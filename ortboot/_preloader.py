"""Loads the planned libraries into the process, if that can do no harm."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable

from . import _build, _driver, _findings, _hook, _survey
from ._catalog import VISUAL_CPP, group_of
from ._driver import Driver
from ._errors import OrtbootWarning
from ._planner import Copy, File
from ._platform import host
from ._report import Finding, Library, Report, errors, render
from ._survey import Role, Survey

Choose = Callable[[Survey], list[File]]

_loaded: set[str] = set()  # What we loaded. The rest of what is in the process was there before.
_confirmed: Driver | None = None


def preload(*, force: bool = False) -> Report:
    """Locate and load the libraries that onnxruntime needs, now, and say what was found.

    Idempotent and thread-safe. It does not start CUDA, so forking stays safe. With no working
    driver it loads only what `import onnxruntime` needs, and on onnxruntime 1.18 to 1.22, which
    crash without a GPU, it first confirms one in a child process. `force=True` skips both guards,
    and does not look at the driver.
    """
    survey = load((lambda survey: survey) if force else confirm_gpu, tensorrt=None)
    log(survey)
    return report(survey, _findings.explain(survey) or _findings.warnings(survey))


def preload_automatically() -> None:
    """The preload that comes with an import. It runs once, and never raises."""
    try:
        with _hook.lock:
            if _hook.preloaded:
                return
            survey = load(confirm_gpu, tensorrt=None, choose=lambda s: _files(s, unasked=True))
        log(survey)
        if not (survey.build and survey.build.provider and survey.driver and survey.driver.path):
            return
        if findings := _findings.explain(survey) or _findings.torch_conflict(survey):
            _warn(f"onnxruntime cannot use the GPU. {render(findings)}")
    except Exception as error:
        _debug("the automatic preload failed: %r", error)


def _warn(message: str) -> None:
    try:
        warnings.warn(message, OrtbootWarning, stacklevel=2)
    except OrtbootWarning as warning:  # Under `-W error`, show it and leave the import alone.
        print(f"OrtbootWarning: {warning}", file=sys.stderr)


def load(
    add_driver: Callable[[Survey], Survey], *, tensorrt: bool | None, choose: Choose | None = None
) -> Survey:
    """Survey, let `add_driver` find out what it will about the driver, and load."""
    with _hook.lock:
        _hook.preloaded = True
        survey = add_driver(_survey.take(_build.read(), None, tensorrt=tensorrt))
        return load_more(survey, choose or _files)


def load_more(survey: Survey, choose: Choose) -> Survey:
    """Load the chosen files. If one will not load, plan again without its copy.

    Should part of that copy be loaded by then, the planner lets no other take its place.
    """
    with _hook.lock:
        while failure := _load_files(choose(survey), survey):
            failures = {**survey.failures, failure[0]: failure[1]}
            plan = _survey.take(
                survey.build, None, tensorrt=survey.tensorrt, failures=failures
            ).plan
            survey = survey._replace(plan=plan, failures=failures)
    return survey


def _load_files(files: list[File], survey: Survey) -> tuple[str, str] | None:
    """Load in order. Returns the path and the error of the first file that fails."""
    build = survey.build
    # A build that links nothing makes its libraries global as it is imported. If that is past, we
    # do it, and remove the variable with which the failed attempt switched the provider off.
    unlinked = bool(build and build.global_scope)
    too_late = unlinked and "onnxruntime.capi._ld_preload" in sys.modules
    for file in files:
        global_scope = too_late and file.name in survey.needs
        try:
            if global_scope or not file.loaded:
                host.load(file.path, global_scope=global_scope)
            if global_scope:
                # The provider asks for versioned symbols of a library that it does not link. glibc
                # aborts unless that library has been opened by its bare name too.
                host.load(file.name, global_scope=True)
        except OSError as error:
            return file.path, str(error)
        if not file.loaded:
            _loaded.add(file.path)
    if build and unlinked:
        names = {file.name for file in files}
        for provider, needs in (("CUDA", build.cuda_needs), ("TENSORRT", build.tensorrt_needs)):
            if names.issuperset(needs):
                os.environ.pop(f"ORT_{provider}_UNAVAILABLE", None)
    return None


def wanted(survey: Survey, *, unasked: bool = False) -> list[str]:
    """The names that it is safe to load: all that was found, or only what the import needs."""
    safe = (survey.driver is None or survey.driver_works) and survey.plan.has(
        survey.names(Role.LINK)
    )
    # Left alone, the program falls back to the CPU and works. Do not hand it a provider that fails
    # at the first convolution, or a cuDNN that its torch will refuse.
    if unasked and (survey.missing(fatal=True) or survey.torch_cudnn_displaced):
        safe = False
    if not survey.plan.has(survey.names(Role.IMPORT)):
        return []  # Half a runtime helps nobody, and may not fit the other half that is loaded.
    if not safe:
        return survey.names(Role.IMPORT)
    spare = survey.names(Role.SPARE)
    return survey.names(Role.IMPORT, Role.LINK, Role.LAZY) + (
        spare if survey.plan.has(spare) else []
    )


def without_parts(survey: Survey, names: list[str]) -> list[File]:
    """The files for `names`, less the parts that load by themselves when a model needs them."""
    files = survey.plan.files(names)
    linked = set(names)
    for file in reversed(files):
        if not file.self_loading or file.name in linked:
            linked.update([file.name, *file.needs])
    return [file for file in files if file.name in linked]


def _files(survey: Survey, *, unasked: bool = False) -> list[File]:
    return without_parts(survey, wanted(survey, unasked=unasked))


def confirm_gpu(survey: Survey) -> Survey:
    """Add the driver. If the build crashes without a GPU, have a child start CUDA and look."""
    global _confirmed
    survey = survey._replace(driver=_driver.inspect())
    risky = survey.build and survey.build.provider and survey.build.crashes_without_gpu
    if not (risky and survey.gpu_may_work):
        return survey
    from . import _child

    driver = _confirmed or _child.start_driver(_driver.inspect())
    if driver.gpus:
        _confirmed = driver
    return survey._replace(driver=driver)


def report(survey: Survey, findings: list[Finding]) -> Report:
    def library(copy: Copy, file: File, reason: str | None = None) -> Library:
        theirs = copy.main.loaded and copy.main.path not in _loaded
        source = "process" if theirs else copy.source
        loaded = file.loaded or file.path in _loaded
        return Library(file.name, file.path, source, copy.version, loaded, reason)

    plan, build = survey.plan, survey.build
    return Report(
        ok=not errors(findings),
        libraries=tuple(
            library(plan.chosen[group_of(file.name)], file)
            for file in plan.files(survey.needs)
            if not file.self_loading or file.loaded or file.path in _loaded
        ),
        findings=tuple(findings),
        passed_over=tuple(
            library(copy, copy.main, why.text)
            for copy, why in plan.passed_over
            # Every Windows has a dozen spare copies of this runtime, which would hide the rest.
            if not (why.kind == "second" and copy.group.family in VISUAL_CPP)
        ),
        onnxruntime=build and f"{build}{f', for CUDA {build.cuda}' if build.cuda else ''}",
        driver=survey.driver and str(survey.driver),
        gpus=_findings.describe_gpus(survey),
    )


def log(survey: Survey) -> None:
    if "logging" not in sys.modules:  # Then nobody is listening, and the import would be wasted.
        return
    _debug(
        "%s, for CUDA %s; driver: %s",
        survey.build,
        survey.build and survey.build.cuda,
        survey.driver,
    )
    for copy in survey.plan.chosen.values():
        for file in copy.files.values():
            state = (
                "loaded" if file.path in _loaded else "in the process" if file.loaded else "found"
            )
            _debug("%s: %s (%s)", state, file.path, copy.source)
    for copy, fault in survey.plan.passed_over:
        _debug("passed over: %s (%s): %s", copy.main.path, copy.source, fault.text)
    for missing in survey.plan.missing:
        _debug("not found: %s", missing.name)


def _debug(message: str, *arguments: object) -> None:
    if logging := sys.modules.get("logging"):
        logging.getLogger("ortboot").debug(message, *arguments)
