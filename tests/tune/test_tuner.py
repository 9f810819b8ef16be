"""What tune() decides about a graph, without a GPU.

The stream and its session are played on the CPU, with the faults that real ones have. That proves
nothing about CUDA: test_tune_on_gpu.py has the same decisions on a GPU.
"""

import gc
import itertools
import sys
import weakref

import numpy
import onnx.parser
import onnxruntime
import pytest
from played_gpu import HOST_FUNCTION, PlayedGpu

import ortboot
from ortboot._gpu import driver
from ortboot._gpu.driver import CudaError
from ortboot._tune import fixed, nodes, obstacles, precision, replay, tuner

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
GRAPH_SIZE = 100
X = numpy.arange(24, dtype="float32").reshape(4, 6)


def parse(text):
    header = '<ir_version: 8, opset_import: ["": 17]>'
    return onnx.parser.parse_model(f"{header} g{text}").SerializeToString()


ADD = parse("(float[n, 6] x, float[n, 6] y) => (z) {z = Add(x, y)}")
IN_HALF = parse("(float[n, 6] x, float[n, 6] y) => (z) {h = Cast<to = 10>(x) z = Add(x, y)}")
RESHAPE = parse("(float[4, 6] x, int64[3] shape) => (z) {z = Reshape(x, shape)}")
NO_EFFECT = parse("(float[n, 6] x, float[n, 6] y) => (z) {w = Neg(y) z = Neg(x)}")
FEED = {"x": X, "y": X}


class Gpu(PlayedGpu):
    def __init__(self):
        super().__init__()
        self.memory = 100 * GRAPH_SIZE
        self.seconds = (0.002, 0.001)  # Of a plain run, and of a replay.
        self.cuda_options = {}

    def free_memory(self, device_id):
        return self.memory - GRAPH_SIZE * len(self.open_streams())

    def tune(self, model, *feeds, max_graphs=1):
        plain = onnxruntime.InferenceSession(model, providers=[CPU])
        plain.get_providers = lambda: [CUDA, CPU]
        # It is kept, since its streams close with it.
        recipe = fixed.Recipe(model, None, 0, self.cuda_options)
        self.tuned = tuner.Tuner(plain, recipe).tune(feeds, max_graphs)
        return self.tuned

    def reason(self, model, feed):
        (tuning,) = self.tune(model, feed).tuning
        assert tuning.graph == (tuning.reason is None) == bool(self.open_streams())
        return tuning.reason


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    monkeypatch.setattr(replay, "Stream", gpu.new_stream)
    monkeypatch.setattr(fixed, "make", gpu.new_session)
    monkeypatch.setattr(nodes, "call", gpu.call_driver)
    monkeypatch.setattr(tuner, "free_memory", gpu.free_memory)
    monkeypatch.setattr(tuner.Tuner, "_time", lambda *_: gpu.seconds)
    monkeypatch.setattr(driver, "lasting_error", lambda index: None)
    yield gpu
    gpu.tuned = None


def test_a_right_graph_is_kept_and_serves(gpu):
    fast = gpu.tune(ADD, FEED)
    assert fast.tuning == (ortboot.Tuning({"x": (4, 6), "y": (4, 6)}, True, 2.0, None),)
    fast._sess = None
    assert (fast.run(None, {"x": X, "y": -X})[0] == 0).all()


@pytest.mark.parametrize("model", [ADD, IN_HALF], ids=["single", "half"])
def test_a_graph_must_repeat_its_own_session_closely(gpu, model):
    gpu.graph_factor = 1.0001
    assert gpu.reason(model, FEED) == "a graph's outputs differ from its own session's by 0.0001"


def test_a_graph_that_is_right_only_for_the_example(gpu):
    gpu.tells_of_inputs = True
    gpu.read_when_captured = {"y"}
    assert "differ from its own session's" in gpu.reason(ADD, FEED)


@pytest.mark.parametrize(
    ("model", "factor", "reason"),
    [
        (ADD, 1.0005, None),
        (ADD, 1.008, "a graph's outputs differ from the plain ones by 0.008"),
        (IN_HALF, 1.008, None),
        (IN_HALF, 1.03, "a graph's outputs differ from the plain ones by 0.03"),
    ],
    ids=["single, near", "single, far", "half, near", "half, far"],
)
def test_it_must_agree_with_the_plain_session_as_far_as_the_precision_goes(
    gpu, model, factor, reason
):
    gpu.session_factor = factor
    assert gpu.reason(model, FEED) == reason


def test_an_input_that_is_read_as_it_is_bound(gpu):
    gpu.read_when_bound = {"shape"}
    reason = gpu.reason(RESHAPE, {"x": X, "shape": numpy.array([2, 3, 4])})
    assert reason == "the input 'shape' could not be shown to reach the graph"


def test_an_input_without_effect_needs_onnxruntimes_word(gpu):
    assert gpu.reason(NO_EFFECT, FEED) == "the input 'y' could not be shown to reach the graph"
    gpu.tells_of_inputs = True
    assert gpu.reason(NO_EFFECT, FEED) is None


@pytest.mark.parametrize("tells_of_inputs", [False, True])
@pytest.mark.parametrize("nodes", ["z = Neg(x)", "s = Shape(y) z = Reshape(x, s)"])
def test_an_input_that_is_unused_or_only_gives_its_shape(gpu, nodes, tells_of_inputs):
    gpu.tells_of_inputs = tells_of_inputs
    gpu.read_when_bound = {"y"}  # So onnxruntime says that it is on the CPU.
    model = parse(f"(float[n, 6] x, float[n, 6] y) => (z) {{{nodes}}}")
    assert gpu.reason(model, FEED) is None


def test_a_graph_gets_the_providers_options(gpu):
    gpu.cuda_options = {"use_tf32": 0, "user_compute_stream": "77", "has_user_compute_stream": "1"}
    assert gpu.reason(ADD, FEED) is None
    assert gpu.asked == [{"use_tf32": 0, "user_compute_stream": "0"}]


@pytest.mark.parametrize("option", ["enable_cuda_graph", "gpu_external_alloc"])
def test_options_that_rule_a_graph_out(gpu, option):
    gpu.cuda_options = {option: "1"}
    assert gpu.reason(ADD, FEED) == f"the provider's options set {option}"


def test_set_providers_ends_the_graphs(gpu):
    fast = gpu.tune(ADD, FEED)
    fast.set_providers([CPU])
    assert not gpu.open_streams() and not fast.tuning[0].graph
    assert numpy.array_equal(fast.run(None, FEED)[0], X + X)


def test_an_empty_input_has_no_values_to_show(gpu):
    assert gpu.reason(NO_EFFECT, {"x": X, "y": X[:0]}) is None


def test_a_model_that_takes_no_other_values(gpu):
    reason = gpu.reason(RESHAPE, {"x": X, "shape": numpy.array([2, 3, 4])})
    assert reason == "the model takes no other values on which to check a graph"


@pytest.mark.parametrize("step", ["bind", "capture", "run"])
@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (CudaError(901), "the capture failed: CUDA error 901"),
        (CudaError(2), "the GPU is out of memory for one more graph"),
        (RuntimeError("Failed to allocate memory"), "the GPU is out of memory for one more graph"),
        (RuntimeError("no such kernel"), "the capture failed: no such kernel"),
        (MemoryError(), "the capture failed: MemoryError"),
        (obstacles.NoGraph("the graph writes to host memory"), "the graph writes to host memory"),
    ],
)
def test_any_error_becomes_a_reason(gpu, step, error, reason):
    gpu.errors[0, step] = error
    assert gpu.reason(ADD, FEED) == reason


def test_an_error_in_the_timing_too(gpu, monkeypatch):
    def fail(*_):
        raise CudaError(2)

    monkeypatch.setattr(tuner.Tuner, "_time", fail)
    assert "out of memory" in gpu.tune(ADD, FEED).tuning[0].reason


def test_a_lost_gpu_is_an_error_of_ours(gpu, monkeypatch):
    gpu.errors[0, "run"] = CudaError(700)
    monkeypatch.setattr(driver, "lasting_error", lambda index: 700)
    with pytest.raises(ortboot.GpuUnavailableError) as caught:
        gpu.tune(ADD, FEED)
    assert [finding.code for finding in caught.value.findings] == ["restart-needed"]


def test_a_graph_that_is_no_faster(gpu):
    gpu.seconds = (0.00102, 0.001)
    assert gpu.reason(ADD, FEED) == "a graph is no faster"


def test_a_release_without_a_stream_of_ours(gpu, monkeypatch):
    monkeypatch.setattr(onnxruntime, "__version__", "1.16.3")
    assert gpu.reason(ADD, FEED) == "a graph needs onnxruntime 1.17 or later, and this is 1.16.3"


@pytest.mark.parametrize(
    ("memory", "max_graphs", "rows"),
    [
        (100, 1, [4, 2]),
        (100, 3, [4, 2, 4, 2, 4, 2]),
        (37, 4, [4, 2, 4, 2, 4]),  # A tenth of what the first two leave is room for three more.
        (5, 4, [4, 2]),
    ],
)
def test_graphs_for_threads_share_a_tenth_of_the_free_memory(gpu, memory, max_graphs, rows):
    gpu.memory = memory * GRAPH_SIZE
    gpu.tune(ADD, FEED, {"x": X[:2], "y": X[:2]}, max_graphs=max_graphs)
    assert [stream.shapes["x"][0] for stream in gpu.open_streams()] == rows


@pytest.mark.parametrize(
    ("seconds", "rows"),
    [((0.001, 0.0002), 4), ((0.0005, 0.0003), 4), ((0.011, 0.01), 4), ((0.02, 0.01), 2**19)],
    ids=["a short replay", "a short plain run", "a small gain", "a large input"],
)
def test_where_threads_would_not_gain_there_is_one_graph(gpu, seconds, rows):
    gpu.seconds = seconds
    fast = gpu.tune(ADD, {"x": numpy.ones((rows, 6), "f"), "y": X[:1]}, max_graphs=4)
    assert fast.tuning[0].graph and len(gpu.streams) == 1


def test_a_further_graph_is_checked_too_and_its_failure_costs_nothing(gpu):
    gpu.errors[2, "run"] = CudaError(2)
    assert gpu.tune(ADD, FEED, max_graphs=4).tuning[0].graph
    assert [stream.closed for stream in gpu.streams] == [False, False, True]


def test_a_failed_shape_does_not_keep_the_others_memory(gpu):
    gpu.errors[1, "run"] = CudaError(2)
    gc.disable()  # It must go with the last reference, which a cycle would prevent.
    try:
        fast = gpu.tune(ADD, FEED, {"x": X[:2], "y": X[:2]})
        plain = weakref.ref(fast)
        del fast, gpu.tuned
        assert plain() is None and not gpu.open_streams()
    finally:
        gc.enable()


def test_any_number_of_graphs_means_as_many_as_fit(gpu):
    gpu.tune(ADD, FEED, max_graphs=10**12)
    assert len(gpu.open_streams()) == 10


def test_half_precision_inside_a_function_counts():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17, "local": 1]>
        g (float x) => (float y) { y = local.Round16(x) }
        <domain: "local", opset_import: ["": 17]>
        Round16 (x) => (y) { h = Cast<to = 10>(x) y = Cast<to = 1>(h) }
    """)
    assert precision.tolerance(model.SerializeToString(), []) == precision.HALF


def test_ctrl_c_at_any_line_of_a_run_loses_no_graph(gpu):
    tuned = gpu.tune(ADD, FEED)
    tuned._sess = None  # A run that went there would fail.

    def interrupt_at(line):
        lines = itertools.count()

        def trace(frame, event, argument):
            is_ours = frame.f_globals["__name__"].startswith("ortboot._tune")
            # Unlike a signal, a tracer can raise where `with` would not release its lock. So this
            # one function is interrupted only inside those that it calls.
            holds_lock = frame.f_code is replay.Replay._run.__code__
            if is_ours and not holds_lock and event == "line" and next(lines) == line:
                raise KeyboardInterrupt
            return trace

        return trace

    for line in itertools.count():
        sys.settrace(interrupt_at(line))
        try:
            tuned.run(None, FEED)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert numpy.array_equal(tuned.run(None, FEED)[0], X + X), line
    assert line > 20


def test_a_graph_with_an_unsafe_node_is_never_launched(gpu):
    gpu.kind_of_node = HOST_FUNCTION
    assert gpu.reason(ADD, FEED) == "the graph has a kind of node that ortboot does not know (3)"
    assert [stream.launches for stream in gpu.streams] == [0]


def test_an_operator_rules_a_graph_out_even_if_the_outputs_would_agree(gpu):
    """No value that a graph is checked on has a zero, so NonZero finds as many each time."""
    model = parse(
        "(float[n, 6] x) => (z) {at = NonZero(x) k = Size(at) f = Cast<to = 1>(k) z = Mul(x, f)}"
    )
    assert gpu.reason(model, {"x": X + 1}) == "the model has shapes that depend on data (NonZero)"


@pytest.mark.parametrize("rows", [4, 2**14], ids=["through pinned memory", "straight"])
def test_a_replay_takes_each_runs_inputs_however_they_lie_in_memory(gpu, rows):
    x, y = numpy.random.default_rng(0).random((2, rows, 6), "float32")
    fast = gpu.tune(ADD, {"x": x, "y": x})
    fast._sess = None  # A run that went there would fail.

    inputs = [y, numpy.asfortranarray(2 * y), (3 * y).repeat(2, axis=1)[:, ::2]]
    outputs = [fast.run(None, {"y": one, "x": x})[0] for one in inputs]
    assert numpy.array_equal(outputs, [x + one for one in inputs])
