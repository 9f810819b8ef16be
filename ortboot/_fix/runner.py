"""Where installers run during a fix: their scratch folder, their output, and the lock."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TextIO

from .dialogue import Dialogue

Command = Sequence[str | Path]
Variables = Mapping[str, str | None]  # Changes to the environment. None unsets a variable.
_NO_PROGRESS_BARS = {"PIP_PROGRESS_BAR": "off", "UV_NO_PROGRESS": "1"}


class Answer(NamedTuple):
    stdout: str
    stderr: str


class InstallerError(Exception):
    """An installer failed.

    Attributes:
        words: What it printed, unless the user has seen that.
    """

    def __init__(self, message: str, words: str = "") -> None:
        super().__init__(message)
        self.words = words

    @property
    def is_of_the_network(self) -> bool:
        """By what pip and uv say when they cannot reach an index."""
        return any(sign in self.words for sign in ("Retrying (", "Failed to fetch"))


class Runner:
    """Runs installers, with no shell, and with their temporary files in the scratch folder.

    Args:
        scratch: A folder that is deleted after the fix.
        dialogue: Where the user reads.
        lock: The open file that holds the fix's lock. An installer inherits it, so that if we are
            killed, the next fix waits until the installer has ended too.
    """

    def __init__(self, scratch: Path, dialogue: Dialogue, lock: int) -> None:
        self.scratch = scratch
        self._dialogue = dialogue
        self._lock = lock

    def say(self, text: str) -> None:
        self._dialogue.say(text)

    def new_folder(self, prefix: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=self.scratch))

    def run(self, command: Command, variables: Variables | None = None) -> None:
        """Run a command while the user watches."""
        out = self._dialogue.out
        with (
            self._dialogue.progress.paused(),
            self._start(command, variables, out, None) as process,
        ):
            _wait_or_kill(process)
        _check(process)

    def run_to_its_end(self, command: Command, variables: Variables) -> None:
        """As `run`, for an installer that undoes its own work, and so must never be killed.

        A Ctrl-C reaches it from the terminal, as it reaches us.
        """
        out = self._dialogue.out
        with (
            self._dialogue.progress.paused(),
            self._start(command, variables, out, None) as process,
        ):
            try:
                process.wait()
            finally:  # Only the first signal interrupts a fix.
                process.wait()
        _check(process)

    def ask(
        self, command: Command, variables: Variables | None = None, *, show_progress: bool = False
    ) -> Answer:
        """Run a command for what it prints. With `show_progress`, the user gets its stdout.

        A terminal gets that at once, with its progress bars. A log gets it with no secrets.
        """
        progress = self._dialogue.progress
        if show_progress and progress.is_shown:
            with progress.paused():
                return self._answer(command, variables, self._dialogue.out)

        answer = self._answer(command, variables, subprocess.PIPE)
        if show_progress:
            self._dialogue.quote(answer.stdout.rstrip())
        return answer

    def ask_within(
        self, seconds: float, command: Command, variables: Variables | None = None
    ) -> Answer:
        """As `ask`, but after that long it stops the command, and raises TimeoutExpired."""
        return self._answer(command, variables, subprocess.PIPE, seconds)

    def _answer(
        self,
        command: Command,
        variables: Variables | None,
        stdout: TextIO | int,
        seconds: float | None = None,
    ) -> Answer:
        with self._start(command, variables, stdout, subprocess.PIPE) as process:
            answer = _wait_or_kill(process, seconds)
        _check(process, f"{answer.stdout}\n{answer.stderr}".strip())
        return answer

    def _start(
        self,
        command: Command,
        variables: Variables | None,
        stdout: TextIO | int,
        stderr: int | None,
    ) -> subprocess.Popen[str]:
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        # uv writes UTF-8. pip would take Windows's code page, which not every path fits.
        encoding = {"PYTHONIOENCODING": "utf-8:surrogateescape"}
        merged = {**os.environ, **temporary, **encoding, **(variables or {})}
        if not self._dialogue.progress.is_shown:
            merged |= _NO_PROGRESS_BARS
        return subprocess.Popen(
            command,
            env={name: value for name, value in merged.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            pass_fds=[] if sys.platform == "win32" else [self._lock],
            encoding="utf-8",
            errors="replace",
        )


def _wait_or_kill(process: subprocess.Popen[str], seconds: float | None = None) -> Answer:
    """If we are stopped, so is the installer. It has written only to the scratch folder."""
    try:
        stdout, stderr = process.communicate(timeout=seconds)
    except BaseException:
        process.kill()
        raise
    return Answer(stdout or "", stderr or "")


def _check(process: subprocess.Popen[str], words: str = "") -> None:
    if process.returncode:
        raise InstallerError(f"the installer ended with exit status {process.returncode}", words)
