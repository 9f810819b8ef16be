"""Shows that a graph is right, by running it on other values than it was captured with."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import onnxruntime

from .._models import difference
from .._session import native
from . import precision, values
from .obstacles import NoGraph, is_out_of_memory
from .replay import Replay
from .tuned import Feed

# A replay launches the kernels of an ordinary run, so the two should agree in every bit. But some
# kernels add in no fixed order. Their noise is measured, and allowed for with this margin.
_NOISE_MARGIN = 4
_LEAST_NOISE = 1e-6  # Two runs of such a kernel may agree by chance.

Outputs = list[Any]


class Check:
    """The check of each graph for one example's shapes."""

    def __init__(
        self, plain: onnxruntime.InferenceSession, model: str | bytes, example: Feed
    ) -> None:
        self._plain = plain
        self._model = model
        self._example = example
        self._names = [argument.name for argument in plain.get_outputs()]
        self._others = values.others(example)
        self._feeds = [*self._others, example]

    def capture(self, replay: Replay) -> None:
        """Capture a bound Replay. Raises NoGraph unless its graph is shown to be right."""
        # These come first, because the session must not run again once it is captured.
        uncaptured = self._outputs_of(replay.run_uncaptured)
        again = self._outputs_of(replay.run_uncaptured)
        noise = _NOISE_MARGIN * difference(again, uncaptured)

        replay.capture()
        replayed = [replay.run(self._names, feed) for feed in self._feeds]
        apart = difference(replayed, uncaptured)
        if apart > max(noise, _LEAST_NOISE):
            raise NoGraph(f"a graph's outputs differ from its own session's by {apart:.2g}")

        # This comes before the plain session gets other values. It might take one for a size.
        self._check_inputs(replay, replayed[-1], max(noise, _NOISE_MARGIN * apart))
        self._compare_with_plain(replayed)

    def _check_inputs(self, replay: Replay, for_example: Outputs, noise: float) -> None:
        """Each input must be known to be safe, or else be seen to change the outputs."""
        for name, array in self._example.items():
            if name in replay.safe_inputs or not array.size:
                continue
            if not self._changes_outputs(replay, name, for_example, noise):
                raise NoGraph(f"the input {name!r} could not be shown to reach the graph")

    def _changes_outputs(
        self, replay: Replay, name: str, for_example: Outputs, noise: float
    ) -> bool:
        for other in self._others:
            outputs = replay.run(self._names, {**self._example, name: other[name]})
            if difference(outputs, for_example) > noise:
                return True
        return False

    def _compare_with_plain(self, replayed: list[Outputs]) -> None:
        apart = difference(replayed, self._expected)
        # Most graphs pass the first test, which spares reading the model.
        if apart > precision.SINGLE and apart > self._tolerance:
            raise NoGraph(f"a graph's outputs differ from the plain ones by {apart:.2g}")

    @functools.cached_property
    def _expected(self) -> list[Outputs]:
        """The plain session's outputs for each feed."""
        quiet = native.quiet_run_options()
        return self._outputs_of(lambda feed: self._plain.run(None, feed, quiet))

    def _outputs_of(self, run: Callable[[Feed], Outputs]) -> list[Outputs]:
        """A session's outputs for each feed."""
        try:
            return [run(feed) for feed in self._feeds]
        except Exception as error:  # onnxruntime's errors have no common base.
            if is_out_of_memory(error):
                raise
            raise NoGraph("the model takes no other values on which to check a graph") from None

    @functools.cached_property
    def _tolerance(self) -> float:
        return precision.tolerance(self._model, [*self._example.values(), *self._expected[-1]])
