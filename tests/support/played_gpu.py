"""Plays what lies below a Replay: the stream, its memory, and the session that runs on it.

The memory is the host's, and a CPU session computes. As on a GPU, work is only queued, and is done
when the stream is waited for. A graph repeats the recorded work, on the same addresses.
"""

import collections
import contextlib
import copy
import ctypes
import functools
import math
import types

import numpy
import onnxruntime

from ortboot._gpu.driver import CudaError

KERNEL, HOST_FUNCTION = 0, 3  # Kinds of node, from cuda.h.
_CAPTURE_UNSUPPORTED = 900


class PlayedGpu:
    """Makes the streams and the sessions of one test, and says how they behave."""

    def __init__(self):
        self.streams = []
        self.asked = []  # The provider's options, for each session.
        self.tells_of_inputs = False  # As before onnxruntime 1.23.
        self.read_when_bound = set()
        self.read_when_captured = set()
        self.session_factor = 1  # On the outputs of the fixed session, and so of its graph.
        self.graph_factor = 1
        self.kind_of_node = KERNEL  # Of the one node that the driver finds in a graph.
        self.errors = {}  # What a step raises, by the number of the stream and the step's name.

    def open_streams(self):
        return [stream for stream in self.streams if not stream.closed]

    def new_stream(self, device_id):
        self.streams.append(_Stream(self, len(self.streams)))
        return self.streams[-1]

    def new_session(self, request):
        self.asked.append(request.providers[request.first])
        stream = self.streams[int(self.asked[-1]["user_compute_stream"])]
        stream.step("bind")
        return _Session(self, stream, request.model)

    def call_driver(self, function, handle, *answers):
        """The calls that ask about a graph's nodes. The last argument is a `byref` to fill in."""
        answer = {"cuGraphGetNodes": 1, "cuGraphNodeGetType": self.kind_of_node}[function]
        answers[-1]._obj.value = answer


class _Stream(contextlib.nullcontext):
    def __init__(self, gpu, number):
        super().__init__()
        self.closed = False
        self.launches = 0
        self.is_recording = False
        self.shapes = {}  # Of the arrays that are bound, by name.
        self.queue = collections.deque()
        self._gpu = gpu
        self._number = number
        self._memory = []

    def step(self, name):
        if error := self._gpu.errors.get((self._number, name)):
            raise copy.copy(error)  # The error itself would keep its frames.

    def open(self):
        return self._number

    def pinned(self, size):
        self._memory.append(ctypes.create_string_buffer(size))
        return memoryview(self._memory[-1])

    def on_gpu(self, size):
        return ctypes.addressof(self.pinned(max(size, 1)).obj)

    def copy(self, target, source, size):
        self.queue.append(functools.partial(ctypes.memmove, target, source, size))

    def record(self, work):
        self.step("capture")
        assert not self.queue
        self.is_recording = True
        try:
            work()
            return list(self.queue)
        finally:
            self.is_recording = False
            self.queue.clear()

    def instantiate(self, graph):
        return graph

    def launch(self, executable):
        assert not self.closed
        self.step("run")
        self.launches += 1
        self.queue += executable

    def wait(self):
        if self.is_recording:
            raise CudaError(_CAPTURE_UNSUPPORTED)
        while self.queue:
            self.queue.popleft()()

    def close(self):
        self.closed = True


class _Session:
    def __init__(self, gpu, stream, model):
        self._gpu = gpu
        self._stream = stream
        self._real = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        self._is_captured = False
        self.get_inputs = self._real.get_inputs
        if gpu.tells_of_inputs:
            self.get_input_memory_infos = [
                types.SimpleNamespace(name="Cpu" if one.name in gpu.read_when_bound else "Cuda")
                for one in self.get_inputs()
            ].copy

    def io_binding(self):
        return _Binding(self._gpu, self._stream)

    def run_with_iobinding(self, binding, options):
        assert not self._is_captured, "a run could overwrite what the graph reads"
        inputs = dict(binding.inputs)
        factor = self._gpu.session_factor
        if self._stream.is_recording:
            self._is_captured = True
            inputs |= {name: inputs[name].copy() for name in self._gpu.read_when_captured}
            factor *= self._gpu.graph_factor

        def compute():
            results = self._real.run(list(binding.outputs), inputs)
            for output, result in zip(binding.outputs.values(), results, strict=True):
                output[...] = result * factor

        self._stream.queue.append(compute)
        if _waits(options):
            self._stream.wait()


class _Binding:
    """Has an array over the memory at each address that is bound."""

    def __init__(self, gpu, stream):
        self.inputs = {}
        self.outputs = {}
        self._gpu = gpu
        self._stream = stream

    def bind_input(self, name, *place):
        self.inputs[name] = _array_at(*place)
        self._stream.shapes[name] = self.inputs[name].shape
        if name in self._gpu.read_when_bound:
            self.inputs[name] = self.inputs[name].copy()

    def bind_output(self, name, *place):
        self.outputs[name] = _array_at(*place)


def _array_at(device, device_id, dtype, shape, address):
    size = math.prod(shape) * numpy.dtype(dtype).itemsize
    return numpy.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address))


def _waits(run_options):
    try:
        return run_options.get_run_config_entry("disable_synchronize_execution_providers") != "1"
    except RuntimeError:  # It has no such entry.
        return True
