"""A line on stderr that says what a command is busy with. Only a terminal gets it."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.status import Status


def is_watched(*, json: bool) -> bool:
    """Whether a person reads the output as it comes, and no program does."""
    return not json and sys.stdout.isatty() and sys.stderr.isatty()


class Progress:
    """A spinner, which leaves nothing on the screen.

    Attributes:
        is_shown: Without this, it does nothing.
    """

    def __init__(self, is_shown: bool) -> None:
        self.is_shown = is_shown
        self._doing = ""
        self._spinner: Status | None = None

    @contextlib.contextmanager
    def doing(self, text: str) -> Iterator[None]:
        """Show this for the length of a block, in place of what was shown."""
        outer = self._doing
        try:
            self._show(text)
            yield
        finally:
            self._show(outer)

    def paused(self) -> contextlib.AbstractContextManager[None]:
        """For a block in which something else writes to the terminal."""
        return self.doing("")

    def _show(self, text: str) -> None:
        self._doing = text
        with contextlib.suppress(OSError):  # The terminal is closed. A fix must still finish.
            self._replace_spinner(text)

    def _replace_spinner(self, text: str) -> None:
        old, self._spinner = self._spinner, None
        if old:
            old.stop()
        if text and self.is_shown:
            from rich.console import Console  # Not at the top: only a terminal needs it.

            console = Console(stderr=True)
            self._spinner = console.status(f"{text}...", spinner="line", refresh_per_second=8)
            self._spinner.start()
            console.show_cursor()  # If we are killed, nothing would bring it back.
