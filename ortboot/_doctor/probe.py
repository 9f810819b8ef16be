"""The tasks that the doctor runs in a child process.

Any step may crash that process. So a task yields a Step before it takes one, and a Verdict whenever
it knows more. The parent keeps the last of each.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import _diagnosis, _models
from .._diagnosis import dll_checks
from .._diagnosis.problems import ModuleFailed, OldRuntime, OtherBuild, Overwritten, Problem
from .._gpu import driver as cuda
from .._gpu.driver import Driver
from .._locate import Setup, TensorRT, find
from .._locate.installation import read_installation, rtx_packages
from .._locate.planner import File
from .._preload import loader, safety, summary, symbols
from .._report import Finding, Report
from .._session import graph, unused_gpu
from .._session.providers import AUTO, CPU, CUDA, TENSORRT_RTX, plugins
from .._wording import explain
from . import notes, release_faults
from .model_runs import ModelRuns

if TYPE_CHECKING:
    from .._advice.change import Repair


class Question(NamedTuple):
    """What the doctor is asked.

    Attributes:
        model: The user's model, whose nodes' places are to be reported.
        imports: Modules to import first, as the user's program does.
        device_id: Which GPU.
        driver: If it is static, no GPU is asked for, only that onnxruntime and its libraries load.
        is_for_install: Where CUDA is out of reach, any onnxruntime that runs will do.
    """

    model: str | None = None
    imports: Sequence[str] = ()
    device_id: int = 0
    driver: Driver = cuda.UNCHECKED
    is_for_install: bool = False


class Step(NamedTuple):
    doing: str  # Completes "the check crashed while ...".
    in_driver: bool = False  # A crash in this step is the driver's fault.


class Verdict(NamedTuple):
    """All that is known so far, and what `--fix` could do about it."""

    report: Report
    repair: Repair | None = None
    fell_back: bool = False  # onnxruntime took the CPU in place of CUDA, and has logged why.
    provider: str = ""  # The one that has passed the check, if any has.
    other_gpus: Sequence[str] = ()  # A sentence for each further GPU that the packages do not suit.


class _Result(NamedTuple):
    """What came of trying a provider."""

    checks: Sequence[str] = ()  # What was tried, and passed.
    findings: Sequence[Finding] = ()
    cpu_nodes: tuple[str, ...] | None = None
    notes: Sequence[str] = ()


def kernel_runs(device_id: int) -> Iterator[bool]:
    """The task behind cuda_available()."""
    setup = find(read_installation(), TensorRT.UNWANTED)
    findings = ModelRuns(CUDA, device_id, setup, cuda.UNCHECKED).compare_with_cpu(_models.MATMUL)
    yield not findings


def diagnose(question: Question) -> Iterator[Step | Verdict]:
    """The task behind `ortboot doctor`."""
    failed_imports = yield from _import_modules(question.imports)

    yield Step("asking the driver", in_driver=True)
    driver = question.driver
    if not driver.is_static:
        driver = cuda.start(question.device_id)
    setup = find(read_installation(), TensorRT.WELCOME, driver)
    yield _verdict_so_far(failed_imports, setup, driver)  # In case the next step crashes.

    yield Step("loading the libraries")
    setup = _load_everything(setup, driver)
    yield _verdict_so_far(failed_imports + _diagnosis.errors(setup, driver), setup, driver)

    yield Step("importing onnxruntime")
    import_error = _try_import(setup)
    setup = _with_symbols_checked(setup, driver)

    if question.is_for_install:
        from .._advice import install  # Not at the top: cuda_available() imports this module too.

        if obstacles := install.why_no_cuda(setup.installation, driver):
            errors = install.errors_without_cuda(setup, import_error)
            yield from _diagnose_without_cuda(obstacles, errors, question, setup, driver)
            return

    errors = _diagnosis.build_checks.foreign_module(setup.installation)
    errors += _diagnosis.errors(setup, driver, import_error=import_error)
    if question.is_for_install:
        errors = install.errors_with_cuda(errors)

    provider = CUDA
    if len(errors) == 1 and isinstance(errors[0], OtherBuild):
        # It has no use for CUDA's provider, so it is judged by its own.
        provider = _best_other_provider(setup, driver)
        if provider == TENSORRT_RTX:
            errors = _diagnosis.gpu_checks.rtx_errors(driver, setup.installation)
        else:
            driver = cuda.UNCHECKED
            errors = _errors_of_other_build(provider, setup)

    runs = ModelRuns(provider, question.device_id, setup, driver)
    result = _Result()
    if not errors:
        result = yield from _try_provider(provider, runs, question, setup, driver)

    yield Step("writing the report")
    problems = failed_imports + release_faults.telemetry_errors(setup.installation) + errors
    # The warnings are about CUDA's libraries, and would only distract from an error.
    if provider == CUDA and not errors and all(one.severity != "error" for one in result.findings):
        problems += _diagnosis.warnings(setup, driver) + release_faults.fallback_warnings(setup)
    # This one concerns the import, whatever the build is for.
    if not any(isinstance(error, OldRuntime) for error in errors):
        problems += dll_checks.warnings(setup.installation)
    verdict = _final_verdict(problems, result, setup, driver)
    if question.is_for_install and result.checks:
        verdict = verdict._replace(other_gpus=notes.on_other_gpus(setup, driver))
    yield verdict._replace(fell_back=runs.fell_back, provider=provider if result.checks else "")


def _diagnose_without_cuda(
    obstacles: list[Problem],
    errors: list[Problem],
    question: Question,
    setup: Setup,
    driver: Driver,
) -> Iterator[Step | Verdict]:
    """Try the best provider that is left. The obstacles are errors only if a GPU is in sight."""
    errors = release_faults.telemetry_errors(setup.installation) + errors
    provider = ""
    result = _Result()
    if not errors:
        provider = _best_of_auto()
        runs = ModelRuns(provider, question.device_id, setup, cuda.UNCHECKED)
        result = yield from _try_provider(provider, runs, question, setup, driver)

    yield Step("writing the report")
    findings = explain(obstacles, setup, driver)
    if not unused_gpu.is_in_sight():
        findings = [dataclasses.replace(one, severity="warning", fix="") for one in findings]
    result = result._replace(findings=[*findings, *result.findings])
    problems = errors or dll_checks.warnings(setup.installation)
    verdict = _final_verdict(problems, result, setup, driver)
    yield verdict._replace(provider=provider if result.checks else "")


def _import_modules(modules: Sequence[str]) -> Generator[Step, None, list[Problem]]:
    """Returns a problem for each that raised."""
    problems: list[Problem] = []
    for module in modules:
        yield Step(f"importing {module}")
        if error := _import_error(module):
            problems.append(ModuleFailed(module=module, error=error))
    return problems


def _import_error(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _load_everything(setup: Setup, driver: Driver) -> Setup:
    """Unlike a preload, this takes cuDNN's parts too, so that one that does not load shows."""

    def choose(setup: Setup) -> list[File]:
        return setup.plan.files(safety.safe_names(setup, driver))

    return loader.load(setup, driver, choose)


def _try_import(setup: Setup) -> str | None:
    """Import onnxruntime, unless that is known to fail. Returns what it raised, if anything."""
    installation = setup.installation
    if not installation.folder or installation.damage or not setup.can_import:
        return None
    return _import_error("onnxruntime")


def _with_symbols_checked(setup: Setup, driver: Driver) -> Setup:
    """A library that lacks a symbol is planned without."""
    if faults := symbols.unresolved(setup):
        return find(setup.installation, setup.tensorrt, driver, {**setup.failures, **faults})
    return setup


def _best_other_provider(setup: Setup, driver: Driver) -> str:
    """The first that is offered, in the order of "auto" and CUDA aside. At worst, the CPU.

    NVIDIA's plugin comes first, unless there is no driver and another provider is offered.
    """
    best = _best_of_auto()
    if rtx_packages(setup.installation) and (driver.exists or best == CPU):
        return TENSORRT_RTX
    return best


def _best_of_auto() -> str:
    return next(name for name in AUTO if name != CUDA and plugins.is_offered(name))


def _errors_of_other_build(provider: str, setup: Setup) -> list[Problem]:
    # An accelerator's wheel is installed and offers nothing, so the CPU wheel lies on top of it.
    if provider == CPU and len(setup.installation.wheels) > 1:
        return [Overwritten()]
    return []


def _try_provider(
    provider: str, runs: ModelRuns, question: Question, setup: Setup, driver: Driver
) -> Generator[Step, None, _Result]:
    """Run our two test models on the provider, and then load the user's."""
    if question.driver.is_static and provider == CUDA:
        passed = "onnxruntime imports, and what its CUDA provider needs loads"
        if driver.is_described:
            passed += "; it suits the described machine"
        return _Result([f"{passed} (no GPU was tried)"], notes=notes.on_machines(setup))
    if question.driver.is_static:
        return _Result([f"onnxruntime imports, and offers {provider} (it was not tried)"])

    if question.model and not graph.is_whole(question.model):  # That need not wait for the GPU.
        yield Step("loading the model")
        findings, _ = runs.place_nodes(question.model)
        if findings:
            return _Result(findings=findings)

    place = "the CPU" if provider == CPU else provider
    if driver.gpu and provider == CUDA:
        place = driver.gpu.name
    for operator, model in (("MatMul", _models.MATMUL), ("Conv", _models.CONV)):
        yield Step(f"running a {operator} on {place}")
        if findings := runs.compare_with_cpu(model):
            return _Result(findings=findings)

    checks = [f"a MatMul and a Conv ran on {place}, with right results"]
    if not question.model:
        return _Result(checks)

    yield Step("loading the model")
    findings, cpu_nodes = runs.place_nodes(question.model)
    if findings:
        return _Result(checks, findings, cpu_nodes)
    checks.append(f"the model gets {'the GPU' if provider == CUDA else place}")
    if provider != CUDA:
        return _Result(checks, findings, cpu_nodes)
    return _Result(checks, findings, cpu_nodes, notes.on_model(question.model))


def _verdict_so_far(problems: list[Problem], setup: Setup, driver: Driver) -> Verdict:
    faults = [problem for problem in problems if not isinstance(problem, OtherBuild)]
    return Verdict(summary.report(setup, driver, explain(faults, setup, driver)))


def _final_verdict(
    problems: list[Problem], result: _Result, setup: Setup, driver: Driver
) -> Verdict:
    from .._advice import repair_for  # Not at the top: cuda_available() imports this module too.

    findings = explain(problems, setup, driver)
    if all(problem.severity == "warning" for problem in problems):
        findings = [*result.findings, *findings]  # What concerns the user's own model leads.
    else:
        findings += result.findings
    findings += _tensorrt_warnings(setup, driver)

    report = summary.report(setup, driver, findings)
    report = dataclasses.replace(report, cpu_nodes=result.cpu_nodes)
    remarks = [*notes.on_description(driver), *notes.on_tensorrt(setup)]
    if report.ok:
        report = dataclasses.replace(report, checks=tuple(result.checks))
        remarks = [*result.notes, *remarks]
    report = dataclasses.replace(report, notes=tuple(remarks))
    return Verdict(report, repair_for(problems, setup, driver))


def _tensorrt_warnings(setup: Setup, driver: Driver) -> list[Finding]:
    """TensorRT is optional. Warn of it only if one is installed, and all but that works."""
    families = {candidate.group.family for candidate, _ in setup.plan.passed_over}
    if "nvinfer" not in families or setup.plan.has(setup.needs.welcome):
        return []
    if _diagnosis.errors(setup, driver):
        return []

    # These are the errors that a session would get which asked for TensorRT.
    needing_it = find(setup.installation, TensorRT.NEEDED, driver, setup.failures)
    findings = explain(_diagnosis.errors(needing_it, driver), needing_it, driver)
    return [dataclasses.replace(finding, severity="warning") for finding in findings]
