"""A report as the commands print it: on one screen, and safe to paste into a ticket."""

from __future__ import annotations

import dataclasses
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .. import _report, _terminal
from .._launch import enable
from .._locate import catalog
from .._report import Finding, Library, Report
from .._system import shell

_ROWS_OF_THE_SHELL = 2  # The command that was typed, and the next prompt.
_MORE = "For the paths and all details: `ortboot doctor --verbose`"


def show(text: str, findings: Sequence[Finding] = (), *, ok: bool | None = None) -> None:
    """Print a text that has these findings in it. With `ok`, its first line is a verdict."""
    if ok is not None and sys.stdout.isatty():
        from rich.console import Console  # Not at the top: only a terminal needs it.

        verdict, _, text = text.partition("\n")
        style = "bold green" if ok else "bold red"
        Console().out(_fitted(verdict, ()), style=style, highlight=False)
    print(_fitted(text, findings), flush=True)


def show_report(report: Report, *, verbose: bool, footer: str = "") -> None:
    """The verdict, the causes and a table."""
    programs = ("programs", _what_programs_need(report))
    if not verbose:
        show_verdict(report, footer or _MORE, _report.table([*_brief_rows(report), programs]))
        return
    report = dataclasses.replace(report, findings=_report.no_gpu_first(report.findings))
    show(_joined(report._text(programs), footer), report.findings, ok=report.ok)


def show_verdict(report: Report, footer: str, table: str = "") -> None:
    """The verdict and the footer. Between them, as much of the causes and the table as fits."""
    report = dataclasses.replace(report, findings=_report.no_gpu_first(report.findings))
    verdict = _report.verdict(report)
    for findings, middle in _ever_shorter(report.findings, table):
        text = _joined(verdict, _report.render(findings, labelled=True), middle, footer)
        if _fits(_fitted(text, findings)):
            break
    else:  # No fix is left out. So the top scrolls away, and the verdict comes again.
        text = _joined(text, verdict)
    show(text, findings, ok=report.ok)


def with_install_as_fix(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """An environment with no onnxruntime needs no repair, only setting up."""
    return tuple(
        dataclasses.replace(one, fix=_report.INSTALL) if one.code == "onnxruntime-missing" else one
        for one in findings
    )


def redact(value: Any) -> Any:
    """Take the home folder out of every string, and the host name in onnxruntime's errors."""
    if isinstance(value, dict):
        return {key: redact(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [redact(item) for item in value]
    if isinstance(value, str):
        return shell.redact(value)
    return value


def _what_programs_need(report: Report) -> list[str]:
    """The check has ortboot's preload, and a program that lacks it may not find the libraries."""
    if enable.is_on():
        return ["all find the libraries, since `ortboot enable` is on"]
    if report.libraries:
        return ["need `import ortboot` on top, `ortboot run` or `ortboot enable`"]
    return []


def _fitted(text: str, findings: Sequence[Finding]) -> str:
    """The home folder goes first, since a line could be broken at a space in it."""
    return _terminal.wrap(redact(text), redact(_report.details(findings)))


def _fits(text: str) -> bool:
    width, height = _terminal.size()
    if not width or not height:
        return True
    return _terminal.rows_of(text, width) <= height - _ROWS_OF_THE_SHELL


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def _ever_shorter(findings: Sequence[Finding], table: str) -> Iterator[tuple[list[Finding], str]]:
    """The findings and the table, with less in them each time."""
    yield list(findings), table
    yield [_with_at_most(3, finding) for finding in findings], table
    yield [_with_at_most(3, finding) for finding in findings], ""
    yield [_with_at_most(1, finding) for finding in findings], ""


def _with_at_most(count: int, finding: Finding) -> Finding:
    """The finding, with that many lines of its message."""
    message = "\n".join(finding.message.splitlines()[:count])
    return dataclasses.replace(finding, message=message)


def _brief_rows(report: Report) -> list[tuple[str, Sequence[str]]]:
    """The rows of the whole report, less the paths."""
    rows = dict(_report.rows(report))
    rows["GPUs"] = _counted(report.gpus)
    rows["libraries"] = _by_source(report.libraries)
    rows["on the CPU"] = _operators(report.cpu_nodes)
    del rows["passed over"]
    return list(rows.items())


def _counted(gpus: Sequence[str]) -> list[str]:
    """One line for a run of the same GPU."""
    lines = []
    for gpu, same in itertools.groupby(gpus):
        count = len(list(same))
        lines.append(gpu if count == 1 else f"{count} x {gpu}")
    return lines


def _by_source(libraries: Sequence[Library]) -> list[str]:
    """A line for each source, as in "wheel: cublas-13.1.0.3, cudnn-9.19.0.56"."""
    sources: dict[str, dict[str, str]] = {}
    for library in libraries:
        family = catalog.group_of(library.name).family
        text = f"{family}-{library.version}" if library.version else family
        sources.setdefault(library.source, {}).setdefault(family, text)
    return [f"{source}: {', '.join(texts.values())}" for source, texts in sources.items()]


def _operators(nodes: Sequence[str] | None) -> list[str]:
    if nodes is None:
        return []
    return [_report.count_operators(nodes) or "no node"]
