"""Which change of packages would fix a set of problems. It only reads, and needs no network.

`fixable` says which problems that is for, and `install` which ones `ortboot install` sees.
`remedies` ranks the changes, each of which leads to a `target`. `commands` spells one out for the
user, and `_fix` is what carries one out.
"""

from __future__ import annotations

from collections.abc import Sequence

from .._diagnosis.problems import Problem
from .._gpu.driver import Driver
from .._locate import Setup
from . import fixable, remedies
from .change import Advice, Repair


def repair_for(problems: Sequence[Problem], setup: Setup, driver: Driver) -> Repair | None:
    """What `doctor --fix` can do about these problems, if anything."""
    of_packages = fixable.among(problems, setup, driver)
    if not of_packages:
        return None
    try:
        changes = tuple(remedies.changes(of_packages, setup, driver))
    except Advice:
        return None
    return Repair(changes, frozenset(problem.code for problem in of_packages))
