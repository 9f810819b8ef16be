"""One model at one set of shapes, captured as a CUDA graph: NumPy arrays in, NumPy arrays out."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any

import numpy
import onnxruntime

from .._gpu.driver import CudaError
from .._session import native
from . import buffers, nodes, obstacles
from .stream import Stream
from .tuned import Feed

_WARM_UP_RUNS = 3  # cuDNN plans in the first, and onnxruntime lays its memory out in the second.


class Replay:
    """Call `bind`, then `run_uncaptured` as needed, then `capture`, and from then on only `run`.

    The graph points into its session's memory, and another run could overwrite what it reads.
    All is freed by `close`, or when the last reference goes.
    """

    def __init__(self, device_id: int) -> None:
        # The inputs of which the graph is known to keep no value.
        self.safe_inputs: set[str] = set()
        self._device_id = device_id
        self._stream = Stream(device_id)
        self._owner = _Owner(self._stream)
        self._inputs: dict[str, buffers.Buffer] = {}
        self._outputs: dict[str, buffers.Buffer] = {}
        self._executable = c_void_p()
        self.close = weakref.finalize(self, self._owner.close)

    def bind(
        self,
        make_session: Callable[[int], onnxruntime.InferenceSession],
        inputs: Feed,
        outputs: Feed,
        unread: set[str],
    ) -> None:
        """Make the session on our stream, bind it to room for arrays like these, and warm it up.

        `unread` names the inputs whose values the model does not read.
        """
        with self._stream:
            sess = make_session(self._stream.open())
            self.safe_inputs = unread | obstacles.inputs_on_gpu(sess, unread)
            binding = sess.io_binding()

            for name, array in inputs.items():
                self._inputs[name] = buffer = buffers.for_input(self._stream, array)
                # An input that is read on the CPU is read now, as it is bound.
                contiguous = numpy.asarray(array, order="C")
                buffer.send(contiguous)
                self._stream.wait()
                binding.bind_input(name, *self._place(buffer))
            for name, array in outputs.items():
                self._outputs[name] = buffer = buffers.for_output(self._stream, array)
                binding.bind_output(name, *self._place(buffer))

            self._owner.keep(sess, binding)
            for _ in range(_WARM_UP_RUNS):
                self._owner.run_session()
            self._stream.wait()

    def _place(self, buffer: buffers.Buffer) -> tuple[object, ...]:
        """A buffer as IOBinding takes it."""
        return "cuda", self._device_id, buffer.dtype.type, buffer.shape, buffer.address

    def run_uncaptured(self, feed: Feed) -> list[Any]:
        """All outputs, from an ordinary run of the session that is to be captured."""
        return self._run(self._owner.run_session, list(self._outputs), feed, alone=True)

    def capture(self) -> None:
        """Record one run. Raises NoGraph if that would not be safe to launch."""
        with self._stream:
            graph = self._stream.record(self._owner.queue_session)
            nodes.check(graph)
            self._executable = self._stream.instantiate(graph)

    def run(self, names: Sequence[str], feed: Feed, *, alone: bool = True) -> list[Any]:
        """Replay the graph. `feed` must have the captured names, shapes and types.

        `alone` says that no other thread is in a run.
        """
        return self._run(self._launch, names, feed, alone=alone)

    def _launch(self) -> None:
        self._stream.launch(self._executable)

    def _run(
        self, compute: Callable[[], None], names: Sequence[str], feed: Feed, *, alone: bool
    ) -> list[Any]:
        inputs = [numpy.asarray(feed[name], order="C") for name in self._inputs]
        wanted = [self._outputs[name] for name in names]

        with self._owner.lock, self._stream:
            if self._owner.closed:  # A daemon thread runs on while the program ends.
                raise CudaError("closed")
            try:
                for buffer, array in zip(self._inputs.values(), inputs, strict=True):
                    buffer.send(array)
                compute()
                outputs = [numpy.empty(buffer.shape, buffer.dtype) for buffer in wanted]
                # To wait inside a copy saves a little time, but holds up other threads' copies.
                if not alone and any(buffer.fetch_waits for buffer in wanted):
                    self._stream.wait()
                for buffer, array in zip(wanted, outputs, strict=True):
                    buffer.start_fetch(array)
            finally:  # After Ctrl-C too, so that the next run finds the buffers at rest.
                self._stream.wait()
            for buffer, array in zip(wanted, outputs, strict=True):
                buffer.finish_fetch(array)
        return outputs


class _Owner:
    """Holds a Replay's session and stream, so that they can be freed in order once it is gone."""

    def __init__(self, stream: Stream) -> None:
        self.lock = threading.Lock()  # Held by a run, so that nothing is freed under it.
        self.closed = False
        self._stream = stream
        self._pid = os.getpid()
        self._session: Any = None
        self._binding: Any = None
        self._options = native.quiet_run_options()

    def keep(self, sess: onnxruntime.InferenceSession, binding: onnxruntime.IOBinding) -> None:
        self._session = sess
        self._binding = binding

    def run_session(self) -> None:
        self._session.run_with_iobinding(self._binding, self._options)

    def queue_session(self) -> None:
        """Queue a run's work, and do not wait for it, which a capture forbids."""
        options = native.quiet_run_options()
        options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._session.run_with_iobinding(self._binding, options)

    def close(self) -> None:
        if self._pid != os.getpid():
            return  # A forked child has no CUDA.
        with self.lock:
            self.closed = True
            if self._session is not None:
                self._finish_captured_run()
            self._binding = None
            self._session = None
            self._stream.close()

    def _finish_captured_run(self) -> None:
        """Have onnxruntime free the pinned buffers that it holds for a run that did not wait.

        To free those as the session ends aborts the process. A whole run frees them.
        """
        for _ in range(2):  # The first may meet a failed capture's error.
            with contextlib.suppress(Exception):
                self.run_session()
        with contextlib.suppress(CudaError), self._stream:
            self._stream.wait()
