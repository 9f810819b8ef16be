"""The stopwatch. Every timed call returns only when the GPU has finished."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy

from .inputs import Feed

T = TypeVar("T")
_WARM_UP_RUNS, _FEWEST_RUNS = 3, 10


def once(call: Callable[[], T]) -> tuple[T, float]:
    """A call's result, and its time in milliseconds."""
    start = time.perf_counter()
    result = call()
    return result, (time.perf_counter() - start) * 1000


def steady(call: Callable[[], object], seconds: float) -> list[float]:
    """The times of repeated calls, after a warm-up that is not counted."""

    def repeat(fewest: int, seconds: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < fewest or time.perf_counter() < end:
            times.append(once(call)[1])
        return times

    repeat(_WARM_UP_RUNS, seconds / 4)
    return repeat(_FEWEST_RUNS, seconds)


def median(call: Callable[[], object], seconds: float) -> float:
    return float(numpy.median(steady(call, seconds)))


def at_new_shapes(sess: Any, feeds: Sequence[Feed]) -> float | None:
    times = [once(functools.partial(sess.run, None, feed))[1] for feed in feeds]
    return float(numpy.median(times)) if times else None


def are_numeric(values: Sequence[Any]) -> bool:
    """Whether these can lie on the GPU. Strings, sequences and maps cannot."""
    return all(isinstance(value, numpy.ndarray) and value.dtype.kind in "biuf" for value in values)


def without_copies(sess: Any, feed: Feed, device_id: int, seconds: float) -> float:
    """The median when inputs and outputs stay on the GPU."""
    import onnxruntime

    binding = sess.io_binding()
    values = {
        n: onnxruntime.OrtValue.ortvalue_from_numpy(a, "cuda", device_id) for n, a in feed.items()
    }
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in sess.get_outputs():
        binding.bind_output(output.name, "cuda", device_id)

    def run() -> None:
        sess.run_with_iobinding(binding)
        binding.synchronize_outputs()

    return median(run, seconds)
