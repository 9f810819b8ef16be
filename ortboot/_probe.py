"""The child's side of a probe. It sends what it learns as it goes, since any step may crash."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
from collections.abc import Callable
from typing import Any

from . import _driver, _findings, _models, _preloader, _providers, _session, _survey, _verify
from ._errors import GpuUnavailableError
from ._platform import host
from ._report import Finding
from ._survey import Role, Survey

Say = Callable[..., None]


def main(task: dict[str, Any]) -> None:
    host.crash_quietly()
    os.environ.pop("_ORTBOOT_PROBE", None)
    channel = os.dup(1)
    os.dup2(2, 1)  # Whatever the libraries print belongs in the log.

    def say(**message: object) -> None:
        data = f"\nortboot: {json.dumps(message)}\n".encode()
        while data:
            data = data[os.write(channel, data) :]

    if task["name"] == "driver":
        driver = _driver.start()
        say(error=driver.error, gpus=driver.gpus)
    elif task["name"] == "kernel":
        say(works=_try(_models.MATMUL) is None)
    else:
        _diagnose(say, task["model"], task["static"], task["imports"])
    say(done=True)
    os._exit(0)  # Shutting CUDA down in order takes time, and proves nothing.


def _diagnose(say: Say, model: str | None, static: bool, imports: list[str]) -> None:
    for module in imports:
        say(step=f"importing {module}")
        try:
            importlib.import_module(module)
        except Exception as error:
            message = f"{module} cannot be imported.\n  {type(error).__name__}: {error}"
            failed = Finding("import-failed", "error", message, f"Fix: install or repair {module}.")
            say(extra=dataclasses.asdict(failed))

    def add_driver(survey: Survey) -> Survey:
        say(step="asking the driver")
        survey = survey._replace(driver=None if static else _driver.start())
        say(step="loading the libraries", report=dataclasses.asdict(_preloader.report(survey, [])))
        return survey

    # Every part too, so that one that does not load shows here.
    survey = _preloader.load(
        add_driver,
        tensorrt=None,
        choose=lambda survey: survey.plan.files(_preloader.wanted(survey)),
    )
    findings = _findings.explain(survey)
    say(
        step="importing onnxruntime", report=dataclasses.asdict(_preloader.report(survey, findings))
    )
    if survey.build and not survey.build.damage and survey.plan.has(survey.names(Role.IMPORT)):
        try:
            importlib.import_module("onnxruntime")
        except Exception as error:
            survey = survey._replace(import_error=f"{type(error).__name__}: {error}")
            findings = _findings.explain(survey)

    checks, cpu_nodes = [], None
    if not findings and static:
        checks.append(
            "onnxruntime imports, and what its CUDA provider needs loads (no GPU was tried)"
        )
    elif not findings:
        for name, path in (("MatMul", _models.MATMUL), ("Conv", _models.CONV)):
            say(step=f"running a {name} on the GPU")
            if findings := _try(path) or []:
                break
        else:
            checks.append(
                f"a MatMul and a Conv ran on {survey.gpu and survey.gpu.name}, with right results"
            )
    if not findings and model:
        say(step="loading the model")
        findings, cpu_nodes = _place(model)
        checks.append("the model gets the GPU")

    packages_at_fault = findings == _findings.explain(survey)
    findings = findings or _findings.warnings(survey)
    say(repair=_repair(survey) if findings and packages_at_fault else None)
    report = _preloader.report(survey, findings + _tensorrt_warnings(survey))
    report = dataclasses.replace(report, checks=tuple(checks) * report.ok, cpu_nodes=cpu_nodes)
    say(report=dataclasses.asdict(report))


def _try(path: str) -> list[Finding] | None:
    """Run one of our models on the GPU and on the CPU, and compare."""
    try:
        gpu = _session.session(path)
        import numpy
        import onnxruntime

        shape = [size if isinstance(size, int) else 16 for size in gpu.get_inputs()[0].shape]
        feed = {"input": numpy.linspace(-1, 1, numpy.prod(shape), dtype="float32").reshape(shape)}
        expected = onnxruntime.InferenceSession(path, providers=[_providers.CPU]).run(None, feed)
        if _models.difference(gpu.run(None, feed), expected) <= _models.TOLERANCE:
            return None
        message = "The GPU's results differ from the CPU's."
    except GpuUnavailableError as error:
        return list(error.findings)
    except Exception as error:
        if finding := _verify.from_native_error(str(error)):
            return [
                dataclasses.replace(finding, fix=_REINSTALL) if "doctor" in finding.fix else finding
            ]
        message = f"A test model failed on the GPU.\n  {str(error)[:400]}"
    return [Finding("provider-inactive", "error", message, _REINSTALL)]


_REINSTALL = "Fix: install the packages afresh, in a new environment, and check:\n  nvidia-smi"


def _place(model: str) -> tuple[list[Finding], tuple[str, ...] | None]:
    try:
        return [], _verify.cpu_nodes(_session.session(model))
    except GpuUnavailableError as error:
        return list(error.findings), None
    except Exception as error:
        message = f"onnxruntime cannot load the model.\n  {str(error).strip()[:400]}"
        return [
            Finding("model-invalid", "error", message, "Fix: download or export it again.")
        ], None


def _tensorrt_warnings(survey: Survey) -> list[Finding]:
    """TensorRT is optional. Speak up only if one is installed and cannot be used."""
    rejected = any(copy.group.family == "nvinfer" for copy, _ in survey.plan.passed_over)
    if not rejected or survey.plan.has(survey.names(Role.SPARE)) or _findings.explain(survey):
        return []
    asked = _survey.take(survey.build, survey.driver, tensorrt=True, failures=survey.failures)
    return [dataclasses.replace(f, severity="warning") for f in _findings.explain(asked)]


def _repair(survey: Survey) -> dict[str, object] | None:
    """What `doctor --fix` would run, and the packages whose files it must be able to put back."""
    from . import _fixes, _installer, _series

    try:
        change = _fixes.choose(survey)
    except _series.Beyond:
        return None
    return {"run": _installer.commands(change, survey.build), "removes": change.remove}
