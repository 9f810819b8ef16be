"""What the wording of a problem consists of, and the function that `causes` fills in for each."""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from .._advice.change import Advice
from .._diagnosis.problems import Problem
from .._gpu.driver import Driver
from .._locate import Setup
from .._locate.installation import Installation


class Words(NamedTuple):
    message: str  # The cause, in the user's terms.
    by_hand: Advice | None = None  # What to do, unless `_advice` finds that packages can fix it.


@functools.singledispatch
def word(problem: Problem, setup: Setup, driver: Driver) -> Words:
    """The words for a problem. Each class of problem registers its own, with `@word.register`."""
    raise NotImplementedError(f"no wording is registered for {problem!r}")


def lines(lead: str, *details: str) -> str:
    """A sentence, with its details indented below it."""
    return "\n  ".join([lead, *details])


def cannot_be_imported(installation: Installation, cause: str, *details: str) -> str:
    # An error with no words of its own, as in "ImportError: ", tells nothing.
    telling = [one.strip() for one in details if not re.fullmatch(r"\w+:\s*", one)]
    return lines(f"{installation} cannot be imported: {cause}.", *telling)
