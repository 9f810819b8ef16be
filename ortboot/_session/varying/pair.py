"""Two native sessions behind one InferenceSession: the rewritten model's, and the original's.

Each method of InferenceSession, and of any subclass, works through its `_sess`. So a `Pair` stands
there, and the session is otherwise the plain one.
"""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ... import _models
from ..graph import Node
from .chooser import Chooser

# Through this method, pybind11 takes any object for the native one that it stands for. IOBinding
# needs that. onnxruntime has it from 1.21 on.
_CONDUIT = "_pybind11_conduit_v1_"
_SHRINK = "memory.enable_memory_arena_shrinkage"

_Run = Callable[[Any, Any], Any]  # Is given a native session, and RunOptions or None.


def can_stand_for(native_session: Any) -> bool:
    return hasattr(native_session, _CONDUIT)


def shapes_of(feed: Mapping[str, Any]) -> frozenset[tuple[str, tuple[int, ...]]]:
    """Each input's name with its shape."""
    return frozenset([(name, _shape_of(value)) for name, value in feed.items()])


def _shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, list):
        return (len(value), *_shape_of(value[0])) if value else (0,)
    if hasattr(value, "is_tensor"):  # An OrtValue.
        return tuple(value.shape()) if value.is_tensor() else ()
    return tuple(getattr(value, "shape", ()))


class Pair:
    """Gives each run to one of the two. If the rewritten model fails, the original does the run.

    It fails at a NaN or an infinity, and at a size that is too large for it. A wrong call fails
    twice, and so raises the original's error. All that is no run is the original's alone.

    Attributes:
        replaced: How many nodes of each operator the rewritten model does without.
        rewritten_nodes: Its own nodes, if it has recorded them.
        chooser: Picks one for each run. If there is none, that is the rewritten model.
        pinned: For shapes that always take one of the two, whether that is the original.
    """

    def __init__(
        self,
        original: Any,
        rewritten: Any,
        arena: str,
        chooser: Chooser | None = None,
        replaced: Mapping[str, int] | None = None,
        rewritten_nodes: Iterable[Node] = (),
    ) -> None:
        """`arena` is onnxruntime's name for the memory that they run in, such as "gpu:0"."""
        self.original = original
        self.rewritten = rewritten
        self.replaced = collections.Counter(replaced)
        self.rewritten_nodes = list(rewritten_nodes)
        self.chooser = chooser
        self.pinned: dict[Hashable, bool] = {}
        self._arena = arena
        self._last_chosen = rewritten
        self._threads = ThreadPoolExecutor(thread_name_prefix="ortboot")  # None runs until needed.

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)

    def run(self, names: Any, feed: Any, run_options: Any) -> Any:
        return self._run(lambda sess, options: sess.run(names, feed, options), run_options, feed)

    def run_with_ort_values(self, feed: Any, names: Any, run_options: Any) -> Any:
        def run(sess: Any, options: Any) -> Any:
            return sess.run_with_ort_values(feed, names, options)

        return self._run(run, run_options, feed)

    def run_with_ortvaluevector(
        self, run_options: Any, names: Any, values: Any, *rest: Any
    ) -> None:
        def run(sess: Any, options: Any) -> None:
            sess.run_with_ortvaluevector(options, names, values, *rest)

        self._run(run, run_options, dict(zip(names, values, strict=False)))

    def run_with_iobinding(self, binding: Any, run_options: Any) -> None:
        """The original's binding serves both. But its copies go on the original's own stream."""
        binding.synchronize_inputs()
        # A binding does not tell its shapes, so all such runs count as those of one shape.
        self._run(
            lambda sess, options: sess.run_with_iobinding(binding, options), run_options, None
        )

    def run_async(
        self, names: Any, feed: Any, callback: Callable[..., None], data: Any, run_options: Any
    ) -> None:
        """On our own threads, since a native session that is freed on one of its own aborts."""
        feed = dict(feed)

        def run_and_call_back() -> None:
            try:
                outputs = self.run(names, feed, run_options)
            except Exception as error:
                callback([], data, str(error))
            else:
                callback(outputs, data, "")

        # To ask for the result has an error of the callback's logged.
        self._threads.submit(run_and_call_back).add_done_callback(Future.result)

    def end_profiling(self) -> Any:
        """Each writes a file. This names that of the one which was chosen for the latest run."""
        files = {sess: sess.end_profiling() for sess in (self.original, self.rewritten)}
        return files[self._last_chosen]

    @property
    def get_profiling_start_time_ns(self) -> Any:
        return self._last_chosen.get_profiling_start_time_ns

    def _run(self, run: _Run, run_options: Any, feed: Any) -> Any:
        if self.chooser is None:
            return self._on_rewritten(run, run_options)

        key = None if feed is None else shapes_of(feed)
        if key in self.pinned:
            path = self._on_original if self.pinned[key] else self._on_rewritten
            return path(run, run_options)

        turn = self.chooser.choose(key)
        if turn.plan is None:
            with self.chooser.timing(turn):
                return self._on_rewritten(run, run_options)
        with contextlib.suppress(Exception), self.chooser.timing(turn):
            return self._on_original(run, run_options)

        # The original can lack memory, or a kernel, at a shape that the rewritten model has served.
        outputs = self._on_rewritten(run, run_options)  # A wrong call raises here.
        self.chooser.give_up(turn)
        return outputs

    def _on_original(self, run: _Run, run_options: Any) -> Any:
        self._last_chosen = self.original
        return self._run_original(run, run_options)

    def _on_rewritten(self, run: _Run, run_options: Any) -> Any:
        self._last_chosen = self.rewritten
        try:
            return run(self.rewritten, run_options)
        except Exception as error:  # onnxruntime's errors have no common base.
            was_guarded = _models.GUARDS_CLAIM in str(error)

        if was_guarded:  # Such runs can be many, and seldom lack memory.
            return self._run_original(run, run_options)
        self._free_idle_memory(run)
        return run(self.original, run_options)

    def _run_original(self, run: _Run, run_options: Any) -> Any:
        with contextlib.suppress(Exception):
            return run(self.original, run_options)
        self._free_idle_memory(run)
        return run(self.original, run_options)

    def _free_idle_memory(self, run: _Run) -> None:
        """The original may need what the rewritten model's runs have taken.

        onnxruntime gives memory back only as a run ends. So this starts one that ends at once.
        """
        options = sys.modules["onnxruntime"].RunOptions()
        options.add_run_config_entry(_SHRINK, self._arena)
        options.terminate = True
        with contextlib.suppress(Exception):
            run(self.rewritten, options)
