"""Tries a graph for each shape, keeps it if it is right and faster, and adds more for threads."""

from __future__ import annotations

import collections
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import onnxruntime

from .._diagnosis.problems import ContextLost
from .._gpu import driver
from .._session import tell, varying
from .._session.providers import CUDA
from .._session.varying.pair import Pair, shapes_of
from . import buffers, fixed, obstacles
from .checks import Check
from .graphs import Graphs
from .obstacles import NoGraph
from .replay import Replay
from .stream import free_memory
from .tuned import Feed, TunedSession
from .tuning import Tuning

_WORTHWHILE = 1.03  # A smaller gain is noise.
_WORTHWHILE_TO_REWRITE = 1.1  # Otherwise an example keeps the outputs of session().
_SECONDS = 0.2  # For timing one shape.
_FEWEST_ROUNDS = 7
_SHARE_FOR_THREADS = 0.1  # Of the GPU's free memory, for all graphs but each shape's first.

# See _helps_threads().
_WORTHWHILE_FOR_THREADS = 1.2
_SECONDS_FOR_A_CALL = 40e-6
_CALLS_BESIDE_COPIES = 4


class _Example(NamedTuple):
    feed: Feed
    outputs: list[Any]  # The plain session's.


class _Shape(NamedTuple):
    """An example that has got a graph."""

    example: _Example
    check: Check
    graphs: Graphs
    graph_size: int  # The bytes that one graph takes on the GPU.


class Tuner:
    """Serves one call of tune()."""

    def __init__(self, plain: onnxruntime.InferenceSession, recipe: fixed.Recipe) -> None:
        self._plain = plain
        self._recipe = recipe
        self._inputs = [argument.name for argument in plain.get_inputs()]
        self._outputs = [argument.name for argument in plain.get_outputs()]
        self._shapes: list[_Shape] = []
        self._pair = varying.pair_of(plain)

    def tune(self, feeds: Sequence[Feed], max_graphs: int) -> TunedSession:
        by_shapes = {shapes_of(feed): feed for feed in feeds}
        if self._pair:  # An example's shapes keep to one model, so that their outputs repeat.
            self._pair.pinned.update(dict.fromkeys(by_shapes, True))
        # These come first, so that the plain session has its memory before graphs take the rest.
        examples = [_Example(feed, self._plain.run(None, feed)) for feed in by_shapes.values()]

        tunings = [self._tune_shape(example) for example in examples]
        for_threads = [shape for shape in self._shapes if shape.graphs.for_threads]
        if for_threads:
            self._add_graphs(for_threads, max_graphs)

        graphs = [(shape.example.feed, shape.graphs) for shape in self._shapes]
        return TunedSession._of(self._plain, tunings, graphs)

    def _tune_shape(self, example: _Example) -> Tuning:
        """Try a first graph for this example, and keep it if it is worth having."""
        try:
            shape = self._first_graph(example)
        except Exception as error:  # Whatever it is, the plain session can serve this shape.
            self._refuse_if_gpu_is_lost()
            return self._without_graph(example.feed, None, obstacles.reason(error))

        speedup = shape.graphs.speedup
        if speedup < _WORTHWHILE:
            shape.graphs.replays[0].close()
            return self._without_graph(example.feed, speedup, "a graph is no faster")
        self._shapes.append(shape)
        return Tuning(_shapes(example.feed), True, speedup, None, self._is_rewritten(example.feed))

    def _without_graph(self, feed: Feed, speedup: float | None, reason: str) -> Tuning:
        """Pin the shapes to the faster of the two models, if there is a choice."""
        if self._pair and self._pair.chooser:
            on_original, on_rewritten = self._time(
                functools.partial(self._run_pinned, self._pair, feed, to_original=True),
                functools.partial(self._run_pinned, self._pair, feed, to_original=False),
            )
            gain = on_original / on_rewritten
            self._pair.pinned[shapes_of(feed)] = gain < _WORTHWHILE_TO_REWRITE
            if gain >= _WORTHWHILE_TO_REWRITE:
                reason += f"; the rewritten model is {gain:.1f} times as fast as the original"
        return Tuning(_shapes(feed), False, speedup, reason, self._is_rewritten(feed))

    def _run_pinned(self, pair: Pair, feed: Feed, *, to_original: bool) -> None:
        pair.pinned[shapes_of(feed)] = to_original
        self._plain.run(None, feed)

    def _is_rewritten(self, feed: Feed) -> bool:
        if self._pair is None:
            return False
        return self._pair.chooser is None or not self._pair.pinned[shapes_of(feed)]

    def _first_graph(self, example: _Example) -> _Shape:
        obstacles.check_plain_session(self._plain, self._recipe.cuda_options)
        obstacles.check_example(self._inputs, example.feed, example.outputs)
        # A graph must agree with the original model. A rewritten one's kernels round otherwise.
        check = Check(varying.original(self._plain), self._recipe.model, example.feed)

        free_before = free_memory(self._recipe.device_id)
        replay = self._checked_graph(example, check)
        graph_size = free_before - free_memory(self._recipe.device_id)

        plain_seconds, graph_seconds = self._time(
            lambda: self._plain.run(None, example.feed),
            lambda: replay.run(self._outputs, example.feed),
        )
        for_threads = _helps_threads(example, plain_seconds, graph_seconds)
        graphs = Graphs(plain_seconds, graph_seconds, for_threads=for_threads)
        graphs.add(replay)
        return _Shape(example, check, graphs, graph_size)

    def _add_graphs(self, shapes: Sequence[_Shape], max_graphs: int) -> None:
        """Give each shape one more graph in turn, as far as a share of the free memory goes."""
        device_id = self._recipe.device_id
        try:
            to_leave = free_memory(device_id) * (1 - _SHARE_FOR_THREADS)
            queue = collections.deque(shapes)
            while queue:
                shape = queue.popleft()
                has_room = free_memory(device_id) - shape.graph_size >= to_leave
                if has_room and len(shape.graphs.replays) < max_graphs:
                    shape.graphs.add(self._checked_graph(shape.example, shape.check))
                    queue.append(shape)
        except (NoGraph, driver.CudaError):  # The graphs that there are will do.
            self._refuse_if_gpu_is_lost()

    def _checked_graph(self, example: _Example, check: Check) -> Replay:
        # On a thread of its own: a capture that fails leaves an error behind in its thread's CUDA.
        with ThreadPoolExecutor(1, "ortboot") as pool:
            try:
                # A name for the future would make a cycle with its error, and so keep all graphs.
                return pool.submit(self._capture, example, check).result()
            except RuntimeError:
                raise NoGraph("no thread could be started for the capture") from None

    def _capture(self, example: _Example, check: Check) -> Replay:
        make_session = functools.partial(fixed.session, self._recipe, self._plain, example.feed)
        outputs = dict(zip(self._outputs, example.outputs, strict=True))
        replay = Replay(self._recipe.device_id)
        try:
            replay.bind(make_session, example.feed, outputs, self._unread_inputs)
            check.capture(replay)
            return replay
        except Exception as error:
            reason = obstacles.reason(error)

        # The session must end before its stream, and until here the error's frames held it.
        replay.close()
        raise NoGraph(reason)

    def _time(self, one: Callable[[], object], other: Callable[[], object]) -> tuple[float, float]:
        """The seconds that each of two calls takes, as they take turns."""
        of_one: list[float] = []
        of_other: list[float] = []
        end = time.perf_counter() + _SECONDS
        while len(of_one) < _FEWEST_ROUNDS or time.perf_counter() < end:
            of_one.append(_seconds(one))
            of_other.append(_seconds(other))
        return statistics.median(of_one), statistics.median(of_other)

    @functools.cached_property
    def _unread_inputs(self) -> set[str]:
        return obstacles.unread_inputs(self._recipe.model)

    def _refuse_if_gpu_is_lost(self) -> None:
        """Raise as session() would, rather than return a session of which every run fails."""
        if CUDA not in self._plain.get_providers():
            return
        if error := driver.lasting_error(self._recipe.device_id):
            tell.refuse([ContextLost(error=error)])


def _helps_threads(example: _Example, plain_seconds: float, graph_seconds: float) -> bool:
    """Whether several threads should get more from this shape's graphs than from plain runs."""
    # With a small gain, the GPU is busy already. Threads fill what gaps there are.
    if plain_seconds < _WORTHWHILE_FOR_THREADS * graph_seconds:
        return False

    # The gain on a large input comes from copying it on several cores, which threads do anyway.
    if any(array.nbytes >= buffers.LARGE for array in example.feed.values()):
        return False

    # A replay needs the GIL anew after most calls to the driver, and a plain run needs it once.
    # Where runs are very short, that is what limits many threads.
    calls = len(example.feed) + len(example.outputs) + _CALLS_BESIDE_COPIES
    shortest = calls * _SECONDS_FOR_A_CALL
    return graph_seconds >= shortest and plain_seconds >= 2 * shortest


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _shapes(feed: Feed) -> dict[str, tuple[int, ...]]:
    shapes = dict(shapes_of(feed))
    return {name: shapes[name] for name in feed}
