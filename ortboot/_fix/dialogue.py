"""All that a fix says to the user, and asks."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys
from collections.abc import Sequence
from typing import TextIO

from .. import _report, _terminal
from .._progress import Progress
from .._report import Report
from .._system import shell


class Dialogue:
    """With `yes`, every question is taken to be answered.

    Attributes:
        out: Where the user reads.
        progress: What is shown during long work.
    """

    def __init__(self, out: TextIO, progress: Progress, *, yes: bool) -> None:
        self.out = out
        self.progress = progress
        self._yes = yes

    def say(self, text: str, details: Sequence[str] = ()) -> None:
        """Print our own words. The arguments are those of `_terminal.wrap`."""
        self.quote(_terminal.wrap(redact(text), [redact(line) for line in details]))

    def quote(self, text: str) -> None:
        """Print an installer's words, with its own line breaks."""
        with self.progress.paused():
            print(redact(text), file=self.out, flush=True)

    def show_causes(self, report: Report) -> None:
        """What is wrong, and on which GPU and driver."""
        parts = [_report.render(_report.no_gpu_first(report.findings))]
        if report.gpus:
            rows = [("GPUs", list(dict.fromkeys(report.gpus))), ("driver", [str(report.driver)])]
            parts.append(_report.table(rows))
        self.say("\n\n".join(parts) + "\n", _report.details(report.findings))

    def can_ask(self) -> bool:
        """Whether somebody would see a question. One in a pipe may be seen, as with `| tee`."""
        if not sys.stdin or not sys.stdin.isatty():
            return False
        return self.out.isatty() or stat.S_ISFIFO(os.fstat(self.out.fileno()).st_mode)

    def agrees(self) -> bool:
        """Ask the user, unless --yes has answered. With no terminal, the answer is no."""
        if self._yes:
            return True
        if not self.can_ask():
            return False
        answer = ""
        try:
            print("Go ahead? [y/N] ", end="", file=self.out, flush=True)
            answer = sys.stdin.readline()
        finally:
            if not answer.endswith("\n"):  # After Ctrl-C or Ctrl-D.
                with contextlib.suppress(OSError):  # The terminal is closed.
                    print(file=self.out, flush=True)
        return answer.strip().lower() in ("y", "yes")


def redact(text: str) -> str:
    """Take the home folder out of a text, and from each URL all that can hold a secret."""
    text = re.sub(r"(?<=://)[^/\s]+@", "****@", text)
    text = re.sub(r"(://[^/\s]+/t/)[^/\s]+", r"\1****", text)  # conda's tokens.
    text = re.sub(r"""(://[^\s"'?]+\?)[^\s"']+""", r"\1****", text)  # A signed URL's query.
    return shell.redact(text)
