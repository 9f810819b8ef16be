"""tune() without a GPU: which path each model and each call takes."""

import collections
import ctypes
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy
import onnx.parser
import onnxruntime
import pytest
from machine import MATMUL

import ortboot
from ortboot._gpu.driver import CudaError
from ortboot._tune import Tuning, buffers, fixed, graphs, obstacles, precision, values
from ortboot._tune.tuned import TunedSession

CPU = "CPUExecutionProvider"
X = numpy.ones((1, 64), "f")


def test_on_the_cpu_all_goes_plain():
    with pytest.raises(ortboot.GpuUnavailableError):
        ortboot.tune(MATMUL, {"input": X})
    examples = [{"input": X}, {"input": X + 1}, {"input": numpy.ones((2, 64), "f")}]
    with pytest.warns(ortboot.OrtbootWarning) as caught:
        fast = ortboot.tune(MATMUL, examples, options=ortboot.SessionOptions, allow_cpu=True)
    assert [warning.filename for warning in caught] == [__file__]
    assert fast.tuning == tuple(
        Tuning({"input": (batch, 64)}, False, None, "the session is on the CPU") for batch in (1, 2)
    )
    assert fast.get_providers() == [CPU]
    assert (fast.run(None, {"input": X})[0] == fast.session.run(None, {"input": X})[0]).all()


@pytest.mark.parametrize(
    ("examples", "options", "text"),
    [
        (X, None, "must be a dict"),
        ([X], None, "must be a dict"),
        ({"input": X}, object(), "must be a function"),
        ({"input": X}, lambda: X, "new SessionOptions each time"),
    ],
)
def test_wrong_calls(examples, options, text):
    with pytest.raises((TypeError, ValueError), match=text):
        ortboot.tune(MATMUL, examples, options=options)


@pytest.mark.parametrize("max_graphs", [0, 1.5, None])
def test_a_wrong_number_of_graphs(max_graphs):
    with pytest.raises(ValueError, match="max_graphs"):
        ortboot.tune(MATMUL, {"input": X}, max_graphs=max_graphs)


class Path:
    """Stands for a graph or the plain session, and answers with its name."""

    def __init__(self, name):
        self.name = name
        self.entered = threading.Semaphore(0)
        self.free = threading.Event()
        self.free.set()
        self.error = None

    def run(self, names, feed, *run_options, alone=None):
        self.feed = feed
        self.alone = alone
        self.entered.release()
        assert self.free.wait(60)
        if self.error:
            raise self.error
        return self.name


class Below(ortboot.InferenceSession):
    def run(self, *arguments):
        return self.plain.run(*arguments)


class OverPaths(TunedSession, Below):
    """What no graph serves goes to its `plain`."""


def tuned(*paths, plain_seconds=10.0, graph_seconds=10.0, for_threads=True):
    """A TunedSession with these graphs for X."""
    these = graphs.Graphs(plain_seconds, graph_seconds, for_threads=for_threads)
    for path in paths:
        these.add(path)
    plain = ortboot.session(MATMUL, providers=[CPU])
    fast = OverPaths._of(plain, [], [({"input": X}, these)])
    fast.plain = Path("plain")
    return fast


@pytest.mark.parametrize(
    ("call", "path"),
    [
        ((None, {"input": X}), "graph"),
        ((["output"], {"input": numpy.ones((1, 128), "f")[:, ::2]}), "graph"),
        ((None, collections.OrderedDict(input=X)), "graph"),
        ((None, collections.UserDict(input=X)), "graph"),
        ((None, types.MappingProxyType({"input": X})), "graph"),
        ((None, {"input": numpy.ones((2, 64), "f")}), "plain"),
        ((None, {"input": X.astype("d")}), "plain"),
        ((None, {"input": X.astype(">f4")}), "plain"),
        ((None, {"input": X.tolist()}), "plain"),
        ((None, {"input": X, "more": X}), "plain"),
        ((None, {}), "plain"),
        ((None, [X]), "plain"),
        ((["absent"], {"input": X}), "plain"),
        ((["output"] * 2, {"input": X}), "plain"),
        ((None, {"input": X}, "run options"), "plain"),
    ],
)
def test_which_calls_a_graph_serves(call, path):
    assert tuned(Path("graph")).run(*call) == path


def test_the_plain_session_gets_any_mapping_as_a_dict():
    fast = tuned(Path("graph"))
    fast.run(None, collections.UserDict(input=X[0]))
    assert type(fast.plain.feed) is dict


@pytest.fixture
def occupy():
    """Starts a run that stays in a path until that is set free, or the test ends."""
    paths = []

    def start(fast, path):
        paths.append(path)
        path.free.clear()
        run = pool.submit(fast.run, None, {"input": X})
        assert path.entered.acquire(timeout=60)
        return run

    with ThreadPoolExecutor(4) as pool:
        yield start
        for path in paths:
            path.free.set()


def test_each_graph_serves_one_thread_and_the_plain_session_the_rest(occupy):
    first, second = Path("first"), Path("second")
    fast = tuned(second, first)
    runs = [occupy(fast, first), occupy(fast, second)]
    assert (first.alone, second.alone) == (True, False)
    assert fast.run(None, {"input": X}) == "plain"

    second.free.set()
    assert runs[1].result() == "second"
    assert fast.run(None, {"input": X}) == "second"


def test_one_thread_keeps_to_one_graph():
    """To take turns among four cost a tenth of the speed, as each has its own weights."""
    fast = tuned(Path("one"), Path("other"))
    assert len({fast.run(None, {"input": X}) for _ in range(4)}) == 1


def test_a_run_waits_for_a_graph_that_is_twice_as_fast(occupy):
    graph = Path("graph")
    fast = tuned(graph, graph_seconds=5.0)
    occupy(fast, graph)
    threading.Timer(0.1, graph.free.set).start()
    assert fast.run(None, {"input": X}) == "graph"


def test_it_does_not_wait_for_ever(occupy):
    graph = Path("graph")
    fast = tuned(graph, plain_seconds=0.005, graph_seconds=0.001)
    occupy(fast, graph)
    assert fast.run(None, {"input": X}) == "plain"


def test_a_graph_that_is_not_for_threads_serves_only_a_run_alone(occupy):
    fast = tuned(Path("graph"), for_threads=False)
    assert fast.run(None, {"input": X}) == "graph"
    other = Path("other")
    occupy(tuned(other), other)
    assert fast.run(None, {"input": X}) == "plain"


def test_a_graph_serves_again_after_an_error():
    graph = Path("graph")
    fast = tuned(graph)
    graph.error = CudaError(2)
    assert fast.run(None, {"input": X}) == "plain"
    graph.error = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        fast.run(None, {"input": X})
    graph.error = None
    assert fast.run(None, {"input": X}) == "graph"
    assert graph.alone


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')


@pytest.mark.parametrize(
    ("node", "reason"),
    [
        ("y = RandomNormalLike(x)", "random operators .RandomNormalLike."),
        ("n = NonZero(x) y = Cast<to = 1>(n)", "depend on data .NonZero."),
        (
            "y = Scan(x) <num_scan_inputs = 1, body = b(float p) => (float q) {q = Neg(p)}>",
            "control flow .Scan.",
        ),
    ],
)
@pytest.mark.parametrize("make", [ortboot.session, onnxruntime.InferenceSession])
def test_which_models_a_graph_cannot_serve(node, reason, make):
    """Only session() has onnxruntime record the nodes. Otherwise they are read from the model."""
    model = parse(f"g(float[1] x) => (y) {{{node}}}").SerializeToString()
    with pytest.raises(obstacles.NoGraph, match=reason):
        obstacles.check_operators(make(model, providers=[CPU]), model)


def test_nodes_and_inputs_on_the_cpu():
    sess = ortboot.session(MATMUL, providers=[CPU])
    with pytest.raises(obstacles.NoGraph, match=r"nodes on the CPU .MatMul."):
        obstacles.check_operators(sess, MATMUL)
    with pytest.raises(obstacles.NoGraph, match="'input' is read on the CPU"):
        obstacles.inputs_on_gpu(sess, unread=())
    assert obstacles.inputs_on_gpu(sess, unread={"input"}) == set()


@pytest.mark.parametrize(
    ("nodes", "unread"),
    [
        ("z = Neg(x)", {"y"}),
        ("s = Shape(y) n = Size(y) z = Reshape(x, s)", {"y"}),
        ("s = Shape(y) r = Reshape(x, s) z = Add(r, y)", set()),
        ("at = NonZero(y) s = Shape(at) z = Reshape(x, s)", set()),
        (
            "z = Scan(x) <num_scan_inputs = 1, body = b(float p) => (float q) {q = Add(p, y)}>",
            set(),
        ),
    ],
)
def test_which_inputs_no_node_reads(nodes, unread):
    model = parse(f"g(float[n] x, float[n] y, float o) => (z, o) {{{nodes}}}")
    assert obstacles.unread_inputs(model.SerializeToString()) == unread


@pytest.mark.parametrize(
    ("inputs", "feed", "outputs", "reason"),
    [
        (["x"], {"x": numpy.array(["a"], object)}, [X], "no array of numbers"),
        (["x"], {"x": X}, [[X]], "no array of numbers"),
        (["x"], {"x": X, "weight": X}, [X], "just the model's inputs"),
        ([], {}, [X], "no inputs"),
    ],
)
def test_which_examples_a_graph_cannot_serve(inputs, feed, outputs, reason):
    with pytest.raises(obstacles.NoGraph, match=reason):
        obstacles.check_example(inputs, feed, outputs)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int64", "uint8", "bool"])
@pytest.mark.parametrize("numbers", [0, 1, [0, 0], [1, 1], [0, 1, 1], [[60000]]])
def test_other_values_differ_and_keep_their_shape_and_type(dtype, numbers):
    array = numpy.array(numbers).astype(dtype)
    others = [feed["x"] for feed in values.others({"x": array})]
    for other in others:
        assert (type(other), other.shape, other.dtype) == (type(array), array.shape, array.dtype)
    assert (others[1] != array).any()


def test_other_indices_are_in_range_on_each_axis():
    indices = numpy.random.default_rng(0).integers([0, 0, -4], [2, 512, 4], (100, 3))
    for feed in values.others({"at": indices}):
        assert (feed["at"].min(0) >= indices.min(0).clip(max=0)).all()
        assert (feed["at"].max(0) <= indices.max(0)).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(float[2] x) => (y) {y = Gather<axis = 10>(x, x)}", 0.001),
        ("(float[2] x) => (y) {h = Cast<to = 10>(x) y = Cast<to = 1>(h)}", 0.02),
        ("(int64[2] x) => (y) <float16[2] w = {1, 2}> {y = Gather(w, x)}", 0.02),
        ("(int64[2] x) => (y) {w = Constant<value = float16[1] {1}>() y = Gather(w, x)}", 0.02),
        ("(float[2] x) => (y) {h = Cast<to = 16>(x) y = LeakyRelu<alpha = 0.5>(h)}", 0.1),
    ],
)
def test_the_tolerance_follows_the_types_inside_the_model(text, expected, tmp_path):
    model = parse(f"g{text}").SerializeToString()
    (tmp_path / "model.onnx").write_bytes(model)
    assert precision.tolerance(model, [X]) == expected
    assert precision.tolerance(str(tmp_path / "model.onnx"), [X]) == expected


@pytest.mark.parametrize("model", [b"", b"\x14\0\0\0ORTM", b"\x3a\xff\x7f", b"\xff" * 99, "gone"])
def test_any_other_file_is_judged_by_its_arrays(model):
    assert precision.tolerance(model, [X]) == 0.001
    assert precision.tolerance(model, [X, X.astype("float16")]) == 0.02


class HostStream:
    """Has the host's memory for the GPU's, and copies at once."""

    def __init__(self):
        self.memory = []

    def pinned(self, size):
        self.memory.append(ctypes.create_string_buffer(size))
        return memoryview(self.memory[-1])

    def on_gpu(self, size):
        return ctypes.addressof(self.pinned(size).obj)

    def copy(self, target, source, size):
        ctypes.memmove(target, source, size)


@pytest.mark.parametrize("dtype", ["float16", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (2**18 + 1,), (2**23 + 1,)])
def test_an_array_of_any_size_comes_back_whole(shape, dtype):
    array = numpy.asarray(numpy.random.default_rng(0).integers(0, 3, shape, "uint8"), dtype)
    array.flags.writeable = False
    buffer = buffers.for_input(HostStream(), array)
    fetched = numpy.full(shape, 7, dtype)
    buffer.send(array)
    buffer.start_fetch(fetched)
    buffer.finish_fetch(fetched)
    assert numpy.array_equal(fetched, array)


def test_a_name_that_stands_for_several_sizes_stays_free():
    argument = types.SimpleNamespace(name="x", shape=("batch", 3, "?", "?"))
    assert fixed.dimensions([argument], {"x": numpy.ones((2, 3, 4, 5))}) == {"batch": 2}
