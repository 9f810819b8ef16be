"""Chooses between the original model and the rewritten one for each run, by the times so far.

The original is mostly the faster, but only at a shape that it has planned, and planning costs as
much as many runs. So this is the choice between renting and buying: a shape gets a plan once what
it has lost on the rewritten model would have paid for one. It keeps the plan while that saves time.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# What is assumed until a plan has been measured: its seconds, and the share of a run that it saves.
_FIRST_PRICE = 0.2
_FIRST_GAIN = 0.5
_LEAST_GAIN = 0.01  # So that the original is tried again, at a cost of a few percent at most.

# A run's time is the median of the latest few.
_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 9
_TRY_AFTER = 20  # Once all shapes together have lost so many prices, any of them tries a plan.
_HASTE = 2 / 3  # Where a plan would have paid from the start, the next is made so much sooner.
_CHECK_EVERY = 256  # One in so many runs of a planned shape times the rewritten model again.
_SHORTEST = 1e-6  # Seconds. A coarse clock must not make a run free.
_MOST_SHAPES = 1024  # That are remembered.

NEW = "new"  # The key that stands for each shape at its first run.


def _samples() -> collections.deque[float]:
    return collections.deque(maxlen=_MOST_SAMPLES)


@dataclass(eq=False)
class _Shape:
    """`runs` counts those since the run with the number `since`."""

    key: Hashable
    since: int = 0
    runs: int = 0
    on_rewritten: collections.deque[float] = field(default_factory=_samples)


@dataclass
class _Plan:
    """A shape's stay on the original model.

    Attributes:
        patience: The chooser's when it began, until this plan has shown that it could have paid.
        gain: The chooser's when it began.
        last_run: The number of the latest run that has used it.
        ready_at: When its first run, which did the planning, had ended.
        credit: The seconds that it may still lose against the rewritten model.
    """

    patience: float | None
    gain: float
    last_run: int
    ready_at: float | None = None
    credit: float = 0
    on_original: collections.deque[float] = field(default_factory=_samples)


class Turn(NamedTuple):
    """One run. It goes to the original model if it has a plan."""

    shape: _Shape
    plan: _Plan | None


class Moved(NamedTuple):
    """A shape that is on the original model, with the seconds that a run took on each."""

    key: Hashable
    on_original: float
    on_rewritten: float


class Chooser:
    """Any thread may call `choose` before a run, and then `record` if the run has succeeded."""

    def __init__(self, most_plans: int) -> None:
        """`most_plans` is for how many shapes onnxruntime keeps its plans."""
        self._most_plans = most_plans
        self._lock = threading.Lock()
        # In both, the one that has been idle for longest is first.
        self._shapes: collections.OrderedDict[Hashable, _Shape] = collections.OrderedDict()
        self._plans: collections.OrderedDict[_Shape, _Plan] = collections.OrderedDict()
        # The first runs of all shapes count as one shape's. They move where planning is cheap.
        self._new = _Shape(NEW)

        self._number = 0  # Of the latest run.
        self._runs_without_plan = 0  # In a row, and not counting first ones.
        self._prices = collections.deque([_FIRST_PRICE], maxlen=_FEWEST_SAMPLES)
        self._gain = _FIRST_GAIN
        self._patience = 1.0  # The share of a plan's price that a shape must have lost.

    def choose(self, key: Hashable) -> Turn:
        with self._lock:
            self._number += 1
            shape = self._shape_for(key)
            shape.runs += 1
            plan = self._plans.get(shape) or self._plan_if_due(shape)
            if plan is None:
                self._runs_without_plan += shape is not self._new
                return Turn(shape, None)

            self._runs_without_plan = 0
            self._plans.move_to_end(shape)
            plan.last_run = self._number
            return Turn(shape, plan if shape.runs % _CHECK_EVERY else None)

    @contextlib.contextmanager
    def timing(self, turn: Turn) -> Iterator[None]:
        """Record the run in this block, unless it raises."""
        start = time.perf_counter()
        yield
        self.record(turn, start, time.perf_counter())

    def record(self, turn: Turn, start: float, end: float) -> None:
        shape, plan = turn
        seconds = max(end - start, _SHORTEST)
        with self._lock:
            if plan is None:
                shape.on_rewritten.append(seconds)
            elif self._plans.get(shape) is not plan:
                return  # It has ended meanwhile.
            elif plan.ready_at is None:
                plan.ready_at = end
                self._note_planning(shape, plan, seconds)
            elif start >= plan.ready_at:  # An earlier one has waited for the planning.
                self._note_planned_run(shape, plan, seconds)

    def give_up(self, turn: Turn) -> None:
        """End this turn's plan, since the original has failed at a run that the other could do."""
        with self._lock:
            if turn.plan and self._plans.get(turn.shape) is turn.plan:
                self._end(turn.shape, turn.plan)

    def moved(self) -> list[Moved]:
        with self._lock:
            return [
                Moved(shape.key, _median(plan.on_original), _median(shape.on_rewritten))
                for shape, plan in self._plans.items()
                if plan.on_original
            ]

    def _shape_for(self, key: Hashable) -> _Shape:
        if shape := self._shapes.get(key):
            self._shapes.move_to_end(key)
            return shape
        self._shapes[key] = _Shape(key, since=self._number)
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.popitem(last=False)
        return self._new

    def _plan_if_due(self, shape: _Shape) -> _Plan | None:
        is_full = len(self._plans) == self._most_plans
        if is_full and next(iter(self._plans.values())).last_run > shape.since:
            self._start_again(shape)  # Its plan would have pushed out one that is still in use.
        if len(shape.on_rewritten) < _FEWEST_SAMPLES:
            return None
        to_repay = self._runs_to_repay(shape)
        has_lost_enough = shape.runs >= self._patience * to_repay
        if not has_lost_enough and self._runs_without_plan < _TRY_AFTER * to_repay:
            return None

        if is_full:
            idle, _ = self._plans.popitem(last=False)
            self._start_again(idle)
        self._plans[shape] = _Plan(self._patience, self._gain, self._number)
        self._patience = 1.0
        return self._plans[shape]

    def _start_again(self, shape: _Shape) -> None:
        shape.since = self._number
        shape.runs = 0

    def _end(self, shape: _Shape, plan: _Plan) -> None:
        """A plan has not paid, so the next is made later."""
        del self._plans[shape]
        self._start_again(shape)
        self._runs_without_plan = 0
        self._patience = 1.0
        if shape is not self._new:
            self._gain = max(plan.gain / 4, _LEAST_GAIN)

    def _runs_to_repay(self, shape: _Shape) -> float:
        seconds = _median(shape.on_rewritten)
        gain = _LEAST_GAIN if shape is self._new else self._gain
        return max(_median(self._prices), seconds) / (gain * seconds)

    def _note_planning(self, shape: _Shape, plan: _Plan, seconds: float) -> None:
        on_rewritten = _median(shape.on_rewritten)
        self._prices.append(seconds - (1 - self._gain) * on_rewritten)
        plan.credit = max(self._prices[-1] / 2, on_rewritten)

    def _note_planned_run(self, shape: _Shape, plan: _Plan, seconds: float) -> None:
        on_rewritten = _median(shape.on_rewritten)
        # Enough to get over a hiccup or two, but not so much that it hides a lasting change.
        most_credit = 3 * max(_median(self._prices), on_rewritten)
        plan.credit = min(plan.credit + on_rewritten - seconds, most_credit)
        if plan.credit < 0:  # The original is slower, or plans again since its values give shapes.
            self._end(shape, plan)
            return

        plan.on_original.append(seconds)
        if len(plan.on_original) >= _FEWEST_SAMPLES and shape is not self._new:
            measured = 1 - _median(plan.on_original) / on_rewritten
            # Times are noisy, so one plan's may only halve it.
            self._gain = max(measured, plan.gain / 2, _LEAST_GAIN)
        if plan.patience is not None and shape.runs >= self._runs_to_repay(shape):
            self._patience = _HASTE * plan.patience
            plan.patience = None


def _median(times: Sequence[float]) -> float:
    return sorted(times)[(len(times) - 1) // 2]
