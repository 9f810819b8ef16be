"""What ortboot raises, and warns with."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from . import _terminal
from ._report import Finding, details, for_reader, render

_MOST_LINES = 5


class OrtbootError(Exception):
    """The base of ortboot's own errors."""

    __module__ = "ortboot"


class GpuUnavailableError(OrtbootError):
    """The GPU cannot be used. `str()` of it gives each cause, and then a fix.

    Attributes:
        findings: The causes, as a tuple of `Finding`, root cause first.
    """

    __module__ = "ortboot"

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.findings = tuple(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        text = render(for_reader(self.findings))
        in_traceback = len(f"ortboot.{type(self).__name__}: ")
        return _terminal.wrap(text, details(self.findings), in_traceback)


class NameUnavailableError(OrtbootError, AttributeError):
    """One of onnxruntime's names was asked for, and onnxruntime cannot be imported."""


class UsageError(Exception):
    """A command was called wrongly. The message is printed, and the exit status is 2."""


class OrtbootWarning(UserWarning):
    """The program goes on, but not on the GPU, or in a way that is fragile.

    Its text has at most five lines.

    Attributes:
        findings: All the causes, as a tuple of `Finding`, root cause first.
    """

    __module__ = "ortboot"
    findings: tuple[Finding, ...] = ()

    def __format__(self, spec: str) -> str:
        """`warnings` prints this after a path. Its filters match `str()`, which is not wrapped."""
        text = str(self)
        width, _ = _terminal.size()
        if width:
            text = "\n" + _terminal.wrap(text, details(self.findings))
        return format(text, spec)


def warning(lead: str, findings: Sequence[Finding]) -> OrtbootWarning:
    """A warning with as much of the findings as fits."""
    shown = for_reader(findings)
    lines = f"{lead} {render(shown)}".strip().splitlines()
    if len(lines) > _MOST_LINES:
        # The first line of the cause, then the fix if that fits, and otherwise more of the cause.
        middle = shown[0].fix.splitlines()
        if len(middle) > _MOST_LINES - 2:
            middle = shown[0].message.splitlines()[1:3]  # Never a part of a command.
        lines = [lines[0], *middle, "For the rest, run `ortboot doctor`."]

    result = OrtbootWarning("\n".join(lines))
    result.findings = tuple(findings)
    return result
