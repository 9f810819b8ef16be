"""The frozen data that ortboot hands back, and how it reads."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from . import _terminal

# docs/troubleshooting.md says what each means.
Code = Literal[
    "bad-device",
    "cpu-build",
    "crashed",
    "cuda-skipped",
    "cudnn-disabled",
    "driver-broken",
    "driver-missing",
    "driver-too-old",
    "fix-interrupted",
    "forked",
    "gpu-busy",
    "gpu-unsupported",
    "import-failed",
    "library-conflict",
    "library-missing",
    "library-unloadable",
    "library-wrong-version",
    "model-invalid",
    "no-device",
    "onnxruntime-missing",
    "other-gpu",
    "out-of-memory",
    "package-conflict",
    "provider-inactive",
    "provider-inexact",
    "restart-needed",
    "slow-start",
    "work-on-cpu",
]
NO_GPU = ("driver-missing", "no-device")  # The codes that say that there is none to be had.
_OPERATORS_COUNTED = 6
INSTALL = "Fix: this installs the build that suits this machine:\n  ortboot install"
_FIXES_WITH_NO_GPU = {
    "onnxruntime-missing": INSTALL,
    "cpu-build": (
        'Until a GPU is in sight, models run on the CPU here, with providers="auto". '
        "Once one is, run `ortboot install`. To install for another machine, add --gpu."
    ),
}


@dataclass(frozen=True)
class Library:
    """A library file, and where it came from.

    Attributes:
        name: The name by which the loader knows it, such as "libcudnn.so.9".
        path: Its file.
        source: Its place in the search order: "wheel", "torch", "conda", "system" and so on.
        version: Its release, if anything tells.
        loaded: Whether it is in the process.
        reason: Why it was passed over, if it was.
    """

    name: str
    path: str
    source: str
    version: str | None = None
    loaded: bool = False
    reason: str | None = None

    def __str__(self) -> str:
        origin = f"{self.source}, {self.version}" if self.version else self.source
        text = f"{self.name} ({origin}) in {os.path.dirname(self.path)}"
        return f"{text}: {self.reason}" if self.reason else text


@dataclass(frozen=True)
class Finding:
    """One cause of trouble.

    Attributes:
        code: A stable name for the cause, such as "driver-missing", for programs to test.
        severity: "error" if the GPU cannot work, "warning" if it can.
        message: The cause, for people. Its wording may change.
        fix: What fixes it, ending where it can in something to paste.
    """

    code: Code
    severity: Literal["error", "warning"]
    message: str
    fix: str

    def __str__(self) -> str:
        return _terminal.wrap(render([self]), details([self]))


@dataclass(frozen=True)
class Device:
    """An NVIDIA GPU.

    Attributes:
        index: Its `device_id`. The visible GPUs count from 0.
        name: As the driver names it.
        capability: Its compute capability, as in (9, 0).
        memory: All of its memory, in bytes.
    """

    index: int
    name: str
    capability: tuple[int, int]
    memory: int


@dataclass(frozen=True)
class Report:
    """What `preload()` or `diagnose()` found. `str()` of it is as `doctor --verbose` prints.

    Attributes:
        ok: Whether no finding is an error.
        libraries: The chosen files.
        findings: What is wrong, root cause first.
        passed_over: The copies that were not chosen, each with its reason.
        onnxruntime: The installed build, as text; None if there is none.
        driver: The NVIDIA driver, as text; None if it was not looked at.
        gpus: A line for each GPU, if CUDA was started to list them.
        checks: What was tried, and passed.
        cpu_nodes: With a model, the nodes that stay on the CPU; None if that is unknown.
        devices: The same GPUs as `gpus`, as data.
        notes: What else is worth knowing, and is no fault. Their wording may change.
    """

    ok: bool
    libraries: tuple[Library, ...]
    findings: tuple[Finding, ...]
    passed_over: tuple[Library, ...] = ()
    onnxruntime: str | None = None
    driver: str | None = None
    gpus: tuple[str, ...] = ()
    checks: tuple[str, ...] = ()
    cpu_nodes: tuple[str, ...] | None = None
    devices: tuple[Device, ...] = ()
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return _terminal.wrap(self._text(), details(self.findings))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:  # For IPython and notebooks.
        printer.text(str(self))

    def _text(self, *more_rows: tuple[str, Sequence[str]]) -> str:
        """All of it, not yet wrapped. Each of `more_rows` is a label and its lines."""
        parts = [verdict(self)]
        if self.findings:
            parts.append(render(self.findings, labelled=True))
        parts.append(table([*rows(self), *more_rows]))
        return "\n\n".join(parts)


def render(findings: Sequence[Finding], *, labelled: bool = False) -> str:
    """Each cause, then its fix. Causes that share a fix have it once, after the last of them."""
    lines = []
    for index, finding in enumerate(findings):
        if labelled:
            lines.append(f"{finding.severity} [{finding.code}]: {finding.message}")
        else:
            lines.append(finding.message)
        later_fixes = [later.fix for later in findings[index + 1 :]]
        if finding.fix and finding.fix not in later_fixes:
            lines.append(finding.fix)
    return "\n".join(lines)


def no_gpu_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """To a reader, no other cause matters before that one. A fix that was cut off still leads."""
    leading = ("fix-interrupted", *NO_GPU)
    return tuple(sorted(findings, key=lambda finding: finding.code not in leading))


def for_reader(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """As `no_gpu_first`. And where there is no GPU, gigabytes of CUDA wheels are no fix."""
    findings = no_gpu_first(findings)
    codes = {finding.code for finding in findings}
    if codes.isdisjoint(NO_GPU) or "import-failed" in codes:  # Then the CPU does not work either.
        return findings
    return tuple(replace(one, fix=_FIXES_WITH_NO_GPU.get(one.code, one.fix)) for one in findings)


def details(findings: Iterable[Finding]) -> list[str]:
    """The indented lines of the causes. Unlike those of a fix, they are not for pasting."""
    lines = [line for finding in findings for line in finding.message.splitlines()]
    return [line for line in lines if line.startswith(" ")]


def count_operators(nodes: Iterable[str]) -> str:
    """The commonest operators of these nodes, as in "36 MatMulInteger, 2 Shape"."""
    operators = collections.Counter(node.split()[0] for node in nodes)
    counts = [f"{count} {name}" for name, count in operators.most_common(_OPERATORS_COUNTED)]
    if len(operators) > _OPERATORS_COUNTED:
        counts.append("and others")
    return ", ".join(counts)


def verdict(report: Report) -> str:
    if report.ok:
        lead = "OK"
        if any(finding.code == "work-on-cpu" for finding in report.findings):
            lead = "OK, but much of the model's work stays on the CPU"
        return f"{lead}: {'; '.join(report.checks) or 'the libraries are in place'}."
    codes = [finding.code for finding in report.findings if finding.severity == "error"]
    return f"NOT OK: {', '.join(dict.fromkeys(codes))}."


def rows(report: Report) -> list[tuple[str, Sequence[str]]]:
    on_cpu = _at_most(8, report.cpu_nodes or ())
    if report.cpu_nodes == ():
        on_cpu = ["no node"]
    return [
        ("onnxruntime", [report.onnxruntime or "not installed"]),
        ("driver", [report.driver or "not checked"]),
        ("GPUs", report.gpus),
        ("libraries", _with_parts_counted(report.libraries)),
        ("passed over", _at_most(4, [str(library) for library in report.passed_over])),
        ("on the CPU", on_cpu),
        ("notes", report.notes),
    ]


def table(labelled: Iterable[tuple[str, Sequence[str]]]) -> str:
    """Each row's lines, with its label before the first. A row with no lines is left out."""
    result = []
    for label, lines in labelled:
        for line in lines:
            result.append(label.ljust(_terminal.LABEL_WIDTH) + line)
            label = ""
    return "\n".join(result)


def _with_parts_counted(libraries: Iterable[Library]) -> list[str]:
    """One line for a library and its parts: libcudnn stands for libcudnn_ops and the rest."""
    sets: dict[str, list[Library]] = {}
    for library in libraries:
        key = "cudnn" if "cudnn" in library.name else library.name
        sets.setdefault(key, []).append(library)

    lines = []
    for members in sets.values():
        line = str(min(members, key=lambda library: len(library.name)))
        if len(members) > 1:
            line += f", with {len(members) - 1} parts"
        lines.append(line)
    return lines


def _at_most(count: int, lines: Sequence[str]) -> Sequence[str]:
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], f"and {len(lines) - count + 1} more"]
