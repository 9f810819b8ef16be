"""Runs a program in a real pseudo-terminal, and tells what is left on the screen."""

import contextlib
import os
import re
import subprocess
from typing import NamedTuple

COLUMNS, ROWS = 80, 24


class Screen(NamedTuple):
    status: int
    raw: str  # All that was written.
    lines: list[str]  # What stays of it. The terminal would break any that is too long.

    @property
    def rows(self):
        """How many it takes, with the command that was typed and the next prompt."""
        return 2 + sum(-(-len(line) // COLUMNS) or 1 for line in self.lines)

    @property
    def too_long(self):
        """The lines that the terminal breaks, but for those that are one word, such as a path."""
        return [line for line in self.lines if len(line) > COLUMNS and len(line.split()) > 1]

    @property
    def prose(self):
        return " ".join(" ".join(self.lines).split())


def run(machine, *arguments, keys="", **streams):
    """Run Python with these arguments. `streams` may send stdout elsewhere."""
    import fcntl  # Not at the top: Windows has none of these.
    import struct
    import termios

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    process = subprocess.Popen(
        [machine.python, *map(str, arguments)],
        env={**machine.environment(), "TERM": "xterm"},
        cwd=machine.cwd,
        **{"stdin": theirs, "stdout": theirs, "stderr": theirs, **streams},
    )
    os.close(theirs)
    raw = b""
    with contextlib.suppress(OSError):  # That is how a terminal tells of its end.
        while chunk := os.read(ours, 65536):
            raw += chunk
            if raw.endswith(b"[y/N] "):
                os.write(ours, keys.encode())
    os.close(ours)
    return Screen(process.wait(), raw.decode(), _what_stays(raw.decode()))


def cli(machine, *arguments, **options):
    return run(machine, "-m", "ortboot", *arguments, **options)


def _what_stays(raw):
    """Of a terminal's codes, rich and the installers redraw with "up" and "erase the line"."""
    lines = [""]
    for piece in re.split(r"(\x1b\[[0-9;?]*[A-Za-z]|\r|\n)", raw):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif up := re.fullmatch(r"\x1b\[(\d+)A", piece):
            del lines[len(lines) - int(up[1]) :]
        elif not piece.startswith(("\x1b", "\r")):
            lines[-1] += piece
    return "\n".join(lines).rstrip().split("\n")
