"""Fits text to the terminal.

Messages are written with one line for each paragraph, and are wrapped only as they are printed. A
line that is indented by two to four spaces is something to paste, and stays whole.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection

LABEL_WIDTH = 13  # The first column of a table.
_DEEPEST_COMMAND = 4  # A line that is indented further goes on from a table's row above it.
_OWN_COMMAND = r"(?m)(^  |`)ortboot(?= (install|doctor|bench|run|enable|disable)\b)"

program = "ortboot"  # What starts ortboot in the user's shell. The command line sets it.


def size() -> tuple[int, int]:
    """The columns and the rows that output has, with 0 for no limit, as in a log."""
    columns = rows = 0
    for descriptor in (1, 2):  # After `| less` or `| tee`, stderr still tells.
        try:
            columns, rows = os.get_terminal_size(descriptor)
            break
        except (OSError, ValueError):
            continue
    return _setting("COLUMNS") or columns, _setting("LINES") or rows


def _setting(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else 0


def wrap(text: str, details: Collection[str] = (), taken: int = 0) -> str:
    """Break the lines of prose between words, and spell our own commands with `program`.

    Args:
        text: What is about to be printed.
        details: Its lines that are indented, and are prose all the same.
        taken: How many columns of the first line something else takes.
    """
    text = re.sub(_OWN_COMMAND, lambda match: match[1] + program, text)
    width, _ = size()
    if not width:
        return text

    lines = []
    for line in text.split("\n"):
        indent = len(line) - len(line.lstrip(" "))
        if line in details:
            lines += _wrap_line(line, width, taken, hanging=indent * 2)
        elif 0 < indent <= _DEEPEST_COMMAND:
            lines.append(line)
        else:
            lines += _wrap_line(line, width, taken, hanging=_width_of_label(line))
        taken = 0
    return "\n".join(lines)


def rows_of(text: str, width: int) -> int:
    """How many rows a text takes on a terminal of this width."""
    return sum(max(len(line) - 1, 0) // width + 1 for line in text.split("\n"))


def _width_of_label(line: str) -> int:
    """In a table's row, two or more spaces follow the label. Any other line has none."""
    label, gap, rest = line.partition("  ")
    if not gap or len(label) >= LABEL_WIDTH:
        return 0
    return len(line) - len(rest.lstrip(" "))


def _wrap_line(line: str, width: int, taken: int, hanging: int) -> list[str]:
    """A word that is wider than the terminal, such as a path, is left to the terminal."""
    first, *words = _words(line)
    lines = [first]
    for word in words:
        is_blank = not word or not lines[-1].strip()
        if is_blank or taken + len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines[-1] = lines[-1].rstrip()
            lines.append(" " * hanging + word)
            taken = 0
    return lines


def _words(line: str) -> list[str]:
    """A `command in backticks` counts as one."""
    words: list[str] = []
    are_paired = line.count("`") % 2 == 0
    for word in line.split(" "):
        if are_paired and words and words[-1].count("`") % 2:
            words[-1] += f" {word}"
        else:
            words.append(word)
    return words
