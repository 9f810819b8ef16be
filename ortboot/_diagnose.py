"""diagnose() and cuda_available(): the verdicts that take a child process."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _build, _child, _driver_findings, _findings, _preloader, _session, _survey
from ._packages import Package
from ._report import Finding, Library, Report


class Repair(NamedTuple):
    commands: list[list[str]]
    removes: list[Package]


def diagnose(model: str | os.PathLike[str] | None = None, *, static: bool = False) -> Report:
    """The report that `ortboot doctor` prints. This process loads nothing, and starts no CUDA.

    With a `model`, it also says which of its nodes stay on the CPU. `static=True` asks for no GPU
    or driver: only that onnxruntime imports and that the libraries load.
    """
    return examine(model, static=static)[0]


def examine(
    model: str | os.PathLike[str] | None,
    *,
    static: bool,
    imports: Sequence[str] = (),
    time_limit: float = _child.TIME_LIMIT,
) -> tuple[Report, Repair | None]:
    if model is not None:
        if static:
            raise ValueError("a static diagnosis uses no GPU, and so cannot place a model")
        model = os.fsdecode(_session.checked_model(os.fsdecode(model)))
    task = {"name": "diagnose", "model": model, "static": static, "imports": list(imports)}
    said, failure, log = _child.run(task, time_limit)

    if "report" in said:
        report = _from_json(said["report"])
    else:
        survey = _survey.take(_build.read(), None, tensorrt=None)
        report = _preloader.report(survey, _findings.explain(survey))
    more = [Finding(**said["extra"])] if "extra" in said else []
    if failure:
        more.append(_crashed(failure, said.get("step", "starting"), log))
    if more:
        report = dataclasses.replace(
            report, ok=False, checks=(), findings=(*more, *report.findings)
        )
    repair = said.get("repair")
    return report, repair and Repair(repair["run"], [Package(*p) for p in repair["removes"]])


@functools.cache
def cuda_available() -> bool:
    """Whether a kernel really ran on the GPU.

    That happens in a child process, so this is safe before a fork. The answer is remembered. It
    never raises or prints.
    """
    try:
        build = _build.read()
        return bool(build and build.provider and _child.run({"name": "kernel"}).said.get("works"))
    except Exception:
        return False


def _crashed(failure: str, step: str, log: str) -> Finding:
    last_words = [line.strip()[:200] for line in log.splitlines() if line.strip()][-3:]
    if step == "asking the driver":
        fix = _driver_findings.REINSTALL
    else:
        fix = "Fix: install the packages afresh, in a new environment. If this stays, report it."
    message = "\n  ".join([f"The check {failure} while {step}.", *last_words])
    return Finding("crashed", "error", message, fix)


def _from_json(fields: dict[str, Any]) -> Report:
    kinds = {"libraries": Library, "passed_over": Library, "findings": Finding}
    for key, value in fields.items():
        if isinstance(value, list):
            fields[key] = tuple(kinds[key](**item) if key in kinds else item for item in value)
    return Report(**fields)
