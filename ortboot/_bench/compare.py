"""Measures each provider on the same inputs, with the CPU's outputs as the reference."""

from __future__ import annotations

import argparse
import functools
import math
import os
import platform
import re
from collections.abc import Callable
from typing import Any

import numpy

from .. import _models
from .._errors import GpuUnavailableError, UsageError
from .._gpu import driver
from .._session import factory, graph, make, native, work
from .._session.auto import candidates
from .._session.providers import AUTO, CPU, CUDA, TENSORRT
from .._session.request import Request, normalise
from .._wording import explain
from . import timing, tune, varying
from .inputs import GUESSES, Feed, Inputs
from .results import Result, Row, Timed, VaryingShapes

_SAME = 0.001  # Two runs of one session that differ by more are of a model with random nodes.
_LONGEST_ERROR = 300  # Characters.

# The search for the batch at which the GPU wins.
_BATCH_FACTOR = 4
_LARGEST_BATCH = 1024
_SLOWEST_CPU_MS = 250  # Beyond this, the search takes too long.


def run(
    model: str, options: argparse.Namespace, tensorrt: bool, progress: Callable[[str], None]
) -> Result:
    """Make every measurement that applies.

    Args:
        model: The model's path.
        options: Those of `ortboot bench`.
        tensorrt: Whether TensorRT's libraries are there.
        progress: Is told what comes next, between measurements.
    """
    bench = _Bench(model, options, progress)
    bench.open_sessions(tensorrt)
    if not bench.sessions:
        return bench.result

    inputs = bench.find_inputs()
    batches = options.batch or [inputs.batch]
    for batch in batches:
        bench.measure(inputs.feed(batch), batch)
    if CUDA in bench.sessions and CPU in bench.sessions and not options.batch:
        bench.find_break_even(inputs)
    bench.measure_new_shapes(inputs, batches[0])

    if CUDA in bench.sessions:
        bench.explain()
        if options.tune:
            bench.measure_tuned(inputs)
    return bench.result


class _Bench:
    """The sessions of one benchmark, and the result that its steps fill in.

    The first session is the reference: it tries the inputs out, and gives the expected outputs.
    It is the CPU's, unless --no-cpu is given.
    """

    def __init__(
        self, model: str, options: argparse.Namespace, progress: Callable[[str], None]
    ) -> None:
        self._model = model
        self._options = options
        self._progress = progress
        self._create_ms: dict[str, float] = {}  # By provider.
        self._first_run_ms: float | None = None  # The reference's, taken as the inputs were found.

        self.sessions: dict[str, Any] = {}  # By provider.
        name = os.path.basename(model) if options.model else "built-in convolutional model"
        self.result = Result(name, inputs={}, cpu=_processor())

    @property
    def _reference(self) -> str:
        """The provider of the reference session."""
        return next(iter(self.sessions))

    def _rows(self, provider: str) -> list[Row]:
        return [row for row in self.result.rows if row.provider == _label(provider)]

    def open_sessions(self, tensorrt: bool) -> None:
        """Open one for the CPU, and one for each provider of the GPU that works."""
        if not self._options.no_cpu:
            self._open(self._request(CPU))
        if not self._open(self._request(CUDA)):
            self._open_another_gpu()
            return

        gpus = driver.start().gpus or ()
        self.result.gpu = gpus[self._options.device_id].name
        if tensorrt:
            self._open(self._request(TENSORRT, CUDA))

    def _open_another_gpu(self) -> None:
        """Open what providers="auto" would give. If that works, why CUDA did not is left out."""
        why_no_cuda = self.result.findings
        self.result.findings = []
        for provider in AUTO:
            if provider in (CUDA, CPU):
                continue
            for request in candidates.of(self._request(provider)):
                if objection := candidates.objection(request, self._model):
                    self.result.findings += explain([objection])
                elif self._open(request):
                    return
        self.result.findings = why_no_cuda + self.result.findings

    def _open(self, request: Request) -> bool:
        """Open a session. If the provider is unavailable, note why, and return False."""
        provider = request.first
        label = _label(provider)
        self._progress(f"{label}: making the session")
        try:
            session, create_ms = timing.once(lambda: make(request))
        except GpuUnavailableError as error:
            self.result.findings += error.findings
            return False
        except Exception as error:
            raise UsageError(
                f"onnxruntime cannot load {self._model!r} on {label}: {error}"
            ) from None

        self.sessions[provider] = session
        self._create_ms[provider] = create_ms
        if factory.is_on_gpu(session) and not self.result.warnings:
            self.result.warnings = work.findings(session, self._model)
        return True

    def _request(self, *providers: Any) -> Request:
        # The option's default is 0, which must not be taken for a choice among devices.
        device_id = self._options.device_id or None
        return Request(self._model, None, normalise(providers, None, device_id), device=device_id)

    def find_inputs(self) -> Inputs:
        """The first guess at the free dimensions with which the model runs."""
        signature = self.sessions[self._reference].get_inputs()
        tried_shapes = []
        failures = []
        for guess in GUESSES:
            inputs = Inputs(signature, self._options.shape, self._options.inputs, guess)
            feed = self._first_feed(inputs)
            shapes = _shapes(feed)
            if shapes in tried_shapes:
                continue
            tried_shapes.append(shapes)

            try:
                _, self._first_run_ms = self._run_reference(feed)
            except UsageError as error:
                failures.append(error)
            else:
                self.result.inputs = shapes
                return inputs
        raise failures[0]

    def _first_feed(self, inputs: Inputs) -> Feed:
        """The inputs at the first batch size. Raises UsageError if any size cannot be had."""
        if self._options.batch and not inputs.batched:
            raise UsageError("--batch: the first axis of this model's inputs is fixed")
        batches = self._options.batch or [inputs.batch]
        inputs.check_size(max(batches))
        return inputs.feed(batches[0])

    def _run_reference(self, feed: Feed) -> tuple[list[Any], float]:
        """The outputs and the time of one run. Raises UsageError if the model refuses the feed."""
        provider = self._reference
        session = self.sessions[provider]
        quiet = native.quiet_run_options()

        advice = "Try a smaller --shape"
        if provider == CPU:
            advice += ", or --no-cpu"
        notice = f"{_label(provider)}: one run on {_shapes(feed)} is slow. {advice}."
        try:
            with timing.announced(notice, self._options.seconds):
                return timing.once(lambda: session.run(None, feed, quiet))
        except Exception as error:
            raise UsageError(
                f"the model does not run on inputs of shape {_shapes(feed)}. Give it others with "
                f"--shape or --inputs.\n{error}"
            ) from None

    def measure(self, feed: Feed, batch: int) -> None:
        """Add a row for each provider at this batch size."""
        expected, reference_ms = self._run_reference(feed)
        if not self.result.rows and self._first_run_ms:  # Its true first run was earlier.
            reference_ms = self._first_run_ms

        for provider in self.sessions:
            self._progress(f"{_label(provider)}: batch {batch}")
            row = self._add_row(provider, batch)
            try:
                if provider == self._reference:
                    row.first_run_ms = reference_ms
                    self._measure_reference(row, feed, expected)
                else:
                    self._measure_other(row, self.sessions[provider], feed, expected)
                self._measure_without_copies(row, provider, feed, expected)
            except Exception as error:
                row.ok = False
                row.error = _text_of(error)

    def _add_row(self, provider: str, batch: int) -> Row:
        row = Row(_label(provider), batch)
        if not self._rows(provider):
            row.create_ms = self._create_ms[provider]
        self.result.rows.append(row)
        return row

    def _measure_reference(self, row: Row, feed: Feed, expected: list[Any]) -> None:
        """Time the reference, and see whether it gives the same outputs twice."""
        outputs = self._time(row, self.sessions[self._reference], feed)
        if _models.difference(outputs, expected) > _SAME:
            self.result.comparable = False

    def _measure_other(self, row: Row, session: Any, feed: Feed, expected: list[Any]) -> None:
        """Time another session, and compare its outputs and its speed with the CPU's."""
        with timing.announced(f"{row.provider}: the first run is slow.", self._options.seconds):
            outputs, row.first_run_ms = timing.once(lambda: session.run(None, feed))
        if CPU in self.sessions and self.result.comparable:
            self._check_outputs(row, outputs, expected)

        self._time(row, session, feed)
        if CPU in self.sessions:
            cpu_ms = self._rows(CPU)[-1].p50_ms or 0
            row.speedup = cpu_ms / (row.p50_ms or math.inf)

    def _check_outputs(self, row: Row, outputs: list[Any], expected: list[Any]) -> None:
        difference = _models.difference(outputs, expected)
        if math.isfinite(difference):  # JSON has no infinity.
            row.difference = difference
        if difference > self._options.tolerance:
            raise ValueError(
                f"wrong outputs: they differ from the CPU's by {difference:.2g}, and "
                f"--tolerance is {self._options.tolerance:g}"
            )

    def _time(self, row: Row, session: Any, feed: Feed) -> Any:
        """Fill in the row's times, and return the outputs of one of the runs."""
        run_once = functools.partial(session.run, None, feed)
        outputs, times = timing.steady(run_once, self._options.seconds)
        row.throughput = row.batch * 1000 * len(times) / sum(times)
        row.runs = len(times)
        row.p50_ms, row.p95_ms, row.p99_ms = map(float, numpy.percentile(times, [50, 95, 99]))
        return outputs

    def _measure_without_copies(
        self, row: Row, provider: str, feed: Feed, expected: list[Any]
    ) -> None:
        if provider not in (CUDA, TENSORRT) or not self.result.comparable:
            return
        if timing.are_numeric([*feed.values(), *expected]):
            row.no_copy_ms = timing.without_copies(
                self.sessions[provider], feed, self._options.device_id, self._options.seconds
            )

    def find_break_even(self, inputs: Inputs) -> None:
        """While the GPU loses, try larger batches."""
        if not inputs.batched:
            return
        while batch := self._next_batch():
            try:
                self.measure(inputs.feed(batch), batch)
            except UsageError:
                return  # The first axis is free and yet no batch, or the input is too large.

    def _next_batch(self) -> int | None:
        """The next size to try; None if the GPU has won, or there is no point in going on."""
        cpu = self._rows(CPU)[-1]
        gpu = self._rows(CUDA)[-1]
        if not gpu.ok or _beats_the_cpu(gpu):
            return None
        if cpu.p50_ms and cpu.p50_ms > _SLOWEST_CPU_MS:
            return None
        batch = gpu.batch * _BATCH_FACTOR
        if batch > _LARGEST_BATCH:
            return None
        return batch

    def measure_new_shapes(self, inputs: Inputs, batch: int) -> None:
        """Time runs at shapes that a session has not seen, on the CPU and with CUDA.

        TensorRT and the others are left out: they would build an engine for each shape.
        """
        self._progress("changing shapes")
        try:
            for provider in (CPU, CUDA):
                self._measure_new_shapes_on(provider, inputs, batch)
            if any(row.new_shape_ms for row in self._rows(CUDA)):
                self._measure_varying_shapes(inputs, batch)
                self._measure_exhaustive_search(inputs, batch)
        except Exception:
            return  # Not every size fits a model that declares a dimension free.

    def _measure_new_shapes_on(self, provider: str, inputs: Inputs, batch: int) -> None:
        rows = self._rows(provider)
        if not rows:
            return
        row = rows[0]
        if row.p50_ms and timing.is_quick(row.p50_ms, self._options.seconds):
            row.new_shape_ms = self._new_shape_ms(self.sessions[provider], inputs, batch)

    def _measure_varying_shapes(self, inputs: Inputs, batch: int) -> None:
        plain = self.sessions[CUDA] if self.result.comparable else None
        try:
            measured = varying.measure(self._model, inputs, batch, self._options, plain)
        except Exception as error:  # The plain session has run at these very shapes.
            measured = VaryingShapes(error=f"varying_shapes=True failed: {_text_of(error)}")
        self.result.varying_shapes = measured

    def _measure_exhaustive_search(self, inputs: Inputs, batch: int) -> None:
        """Do the same with onnxruntime's default search, if the model may have convolutions."""
        nodes = graph.placement(self.sessions[CUDA])
        if nodes is None or any("Conv" in node.operator for node in nodes):
            session = make(self._request((CUDA, {"cudnn_conv_algo_search": "EXHAUSTIVE"})))
            self.result.exhaustive_new_shape_ms = self._new_shape_ms(session, inputs, batch)

    def _new_shape_ms(self, session: Any, inputs: Inputs, batch: int) -> float | None:
        feeds = inputs.changing(batch, timing.NEW_SHAPES)
        return timing.at_new_shapes(session, feeds, self._options.seconds)

    def explain(self) -> None:
        """Note which nodes stay on the CPU, and from which batch size on the GPU always wins."""
        self.result.cpu_nodes = graph.cpu_nodes(self.sessions[CUDA])
        for row in reversed(self._rows(CUDA)):
            if not _beats_the_cpu(row):
                break
            self.result.gpu_wins_from_batch = row.batch

    def measure_tuned(self, inputs: Inputs) -> None:
        """Time `ortboot.tune()` at each batch size. The code is for the first."""
        for row in self._rows(CUDA):
            if not row.ok:
                continue
            self._progress(f"tuning: batch {row.batch}")
            feed = inputs.feed(row.batch)
            timed = tune.measure(self._model, feed, self._options)
            if timed.p50_ms:
                row.tuned_ms = timed.p50_ms
                row.tuned_by = timed.name
            if not self.result.tuning:
                self.result.tuning = [Timed("plain session", row.p50_ms), timed]
                self.result.code = tune.code(self._model, feed, self._options.device_id)


def _beats_the_cpu(row: Row) -> bool:
    return row.speedup is not None and row.speedup > 1


def _text_of(error: Exception) -> str:
    return str(error).strip()[:_LONGEST_ERROR] or type(error).__name__


def _label(provider: str) -> str:
    """A provider's name in the table."""
    if provider == TENSORRT:
        return "TensorRT"
    return provider.removesuffix("ExecutionProvider")


def _processor() -> str:
    """The name of this machine's CPU."""
    try:
        with open("/proc/cpuinfo") as file:
            match = re.search(r"model name\s*: (.*)", file.read())
    except OSError:
        match = None
    if match:
        return match[1]
    return platform.processor() or platform.machine()


def _shapes(feed: Feed) -> dict[str, list[int]]:
    return {name: list(numpy.shape(array)) for name, array in feed.items()}
