"""What tune() returns, and how each run chooses between a graph and the session below."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy

# Not from the package itself, where a program may have put a subclass under that name.
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

from .._session import varying
from .._session.varying.chooser import NEW
from .tuning import Tuning

if TYPE_CHECKING:
    from onnxruntime import RunOptions

    from .graphs import Graphs

Feed = Mapping[str, Any]

# The threads that are in a run, of any TunedSession. Unlike a count, this needs no lock, and is
# right again after a Ctrl-C at the worst moment.
_running_threads: set[int] = set()


class TunedSession(InferenceSession):  # type: ignore[misc]
    """What `tune()` returns: an `InferenceSession` whose `run()` replays a graph if it has one."""

    __module__ = "ortboot"

    _graphs: Mapping[object, Graphs] = MappingProxyType({})
    _of_examples: tuple[Tuning, ...] = ()
    _serves_threads = False

    @classmethod
    def _of(
        cls,
        plain: InferenceSession,
        tuning: Sequence[Tuning],
        graphs: Sequence[tuple[Feed, Graphs]],
    ) -> TunedSession:
        """`graphs` has each example that got any. No example is kept, since it may be large."""
        self = cls.__new__(cls)
        self.__dict__.update(vars(plain))
        self._of_examples = tuple(tuning)
        self._input_names = [argument.name for argument in plain.get_inputs()]
        self._output_names = [argument.name for argument in plain.get_outputs()]
        self._graphs = {self._signature(feed): these for feed, these in graphs}
        self._first_shapes = {feed[self._input_names[0]].shape for feed, _ in graphs}
        self._serves_threads = any(these.for_threads for _, these in graphs)
        return self

    @functools.cached_property
    def session(self) -> InferenceSession:
        """The same session as a plain `InferenceSession`, which replays no graph."""
        plain = InferenceSession.__new__(InferenceSession)
        vars(plain).update(vars(self))
        vars(plain).pop("_graphs", None)  # They go when the TunedSession does.
        return plain

    @property
    def tuning(self) -> tuple[Tuning, ...]:
        """A `Tuning` for each set of shapes among the examples.

        With no examples, the first is for a new shape, and the rest for those that have moved.
        """
        return self._of_examples or tuple(_chosen_so_far(self))

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        """As `InferenceSession.set_providers`. It starts from the original model, with no graph."""
        self._graphs = {}
        self._of_examples = ()
        self.__dict__.pop("session", None)
        varying.note_why_not_rewritten(self, "set_providers() has started from the original model")
        super().set_providers(providers, provider_options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """As `InferenceSession.run`. It is safe from many threads, and the outputs are yours.

        A call with `run_options`, or with other inputs than arrays, gets no graph. Nor may one
        beside other threads' runs, and the last digits of two paths may differ.
        """
        if type(input_feed) is not dict and isinstance(input_feed, Mapping):
            input_feed = dict(input_feed)  # Not every release takes another mapping.

        thread = threading.get_ident()
        try:
            _running_threads.add(thread)
            alone = len(_running_threads) == 1
            outputs = None
            if run_options is None and (alone or self._serves_threads):
                outputs = self._replay(output_names, input_feed, alone)
            if outputs is None:
                outputs = super().run(output_names, input_feed, run_options)
            return outputs
        finally:
            _running_threads.discard(thread)

    def _replay(self, names: Sequence[str] | None, feed: Feed, alone: bool) -> list[Any] | None:
        """The outputs from a graph; None if this run is for the plain session."""
        graphs = self._graphs_for(feed)
        if graphs is None:
            return None
        if names and not self._are_outputs(names):
            return None
        return graphs.run(names or self._output_names, feed, alone=alone)

    def _graphs_for(self, feed: Feed) -> Graphs | None:
        if not self._graphs or type(feed) is not dict:
            return None
        # Most runs that no graph serves are told by their first input alone, which is quicker.
        first = feed.get(self._input_names[0])
        if type(first) is not numpy.ndarray or first.shape not in self._first_shapes:
            return None
        return self._graphs.get(self._signature(feed))

    def _signature(self, feed: Feed) -> tuple[object, ...] | None:
        """What a graph is captured for; None unless the feed has an array for just the inputs."""
        if len(feed) != len(self._input_names):
            return None
        signature = []
        for name in self._input_names:
            array = feed.get(name)
            if type(array) is not numpy.ndarray:
                return None
            signature.append((array.shape, array.dtype))
        return tuple(signature)

    def _are_outputs(self, names: Sequence[str]) -> bool:
        """Whether these are outputs of the model, each named once."""
        if type(names) not in (list, tuple):
            return False
        if not all(name in self._output_names for name in names):
            return False
        return len(set(names)) == len(names)


def _chosen_so_far(sess: InferenceSession) -> list[Tuning]:
    """Where a new shape goes, and then each shape that has moved to the original model."""
    pair = varying.pair_of(sess)
    if pair is None:
        return [Tuning({}, False, None, varying.why_not_rewritten(sess))]

    nodes = ", ".join(f"{count} {operator}" for operator, count in pair.replaced.most_common())
    of_new = Tuning({}, False, None, f"the rewrite has replaced slow nodes: {nodes}", True)
    of_others = []
    for key, on_original, on_rewritten in pair.chooser.moved() if pair.chooser else []:
        times = f"{on_original * 1000:.3g} ms, against {on_rewritten * 1000:.3g} when rewritten"
        if key == NEW:
            of_new = Tuning({}, False, None, f"a new shape takes {times}")
        elif isinstance(key, frozenset):
            reason = f"it keeps coming, and takes {times}"
            of_others.append(Tuning(dict(sorted(key)), False, None, reason))
        else:
            of_others.append(Tuning({}, False, None, f"a run with IO binding takes {times}"))
    return [of_new, *of_others]
