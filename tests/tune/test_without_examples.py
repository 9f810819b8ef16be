"""tune() and patch(tune=True) on sessions that claim to be on CUDA, and run on the CPU.

To see which model has run, and to make one the slower, each is put behind a `Slowed`.
"""

import json
import textwrap

import numpy
import onnx
import pytest
from machine import MATMUL, write

pytestmark = pytest.mark.linux

PRELUDE = """\
import json, os, sys, time, warnings
import numpy
import onnxruntime as ort
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"

def image(width):
    return {"x": numpy.random.default_rng(width).standard_normal((1, 2, 6, width), "float32")}

ROWS = {"x": numpy.linspace(-1, 2, 12, dtype="float32").reshape(3, 4)}

def agrees(sess, feed, path="conv.onnx"):
    plain = ort.InferenceSession(path, providers=[CPU])
    return numpy.allclose(sess.run(None, feed)[0], plain.run(None, feed)[0], 0, 1e-5, True)

def chooses(sess):
    return getattr(sess._sess, "chooser", None) is not None

RUNS = []
NOW = [0]
time.perf_counter = lambda: NOW[0]

class Slowed:
    def __init__(self, name, sess, seconds):
        self.name, self.sess, self.seconds = name, sess, seconds

    def __getattr__(self, name):
        if name.startswith("run"):
            RUNS.append(self.name)
            NOW[0] += self.seconds
        return getattr(self.sess, name)

def slow_down(original, rewritten):
    "For each pair that is made from here on."
    from ortboot._session.varying.pair import Pair
    init = Pair.__init__
    def slowed(self, one, other, *rest):
        init(self, Slowed("original", one, original), Slowed("rewritten", other, rewritten), *rest)
    Pair.__init__ = slowed

def path_of(call, *arguments):
    RUNS.clear()
    call(*arguments)
    return " ".join(RUNS)
"""


def save(path, text, **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}')
    for name, array in arrays.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.save(model, path)


@pytest.fixture
def gpu(machine):
    random = numpy.random.default_rng(0)
    text = "(float[n, 2, h, w] x) => (float[] y) { y = Conv(x, k) }"
    save(machine.cwd / "conv.onnx", text, k=random.standard_normal((4, 2, 3, 3), "float32"))
    text = """(float[3, 4] x) => (int32[] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = MatMulInteger(q, k, zero)
    }"""
    save(machine.cwd / "int8.onnx", text, k=random.integers(0, 256, (4, 2), "uint8"))
    on_cpu = ["DynamicQuantizeLinear", "MatMulInteger"]
    return machine.onnxruntime().wheels().driver().pretend_cuda(on_cpu=on_cpu)


def warnings_of(machine, code):
    """The text of each of our warnings. The code has the prelude's names, and may assert."""
    return [text for _, text in machine.warnings(PRELUDE + textwrap.dedent(code))]


def test_a_new_shape_is_rewritten_and_one_that_keeps_coming_moves(gpu):
    code = """
    slow_down(original=0.01, rewritten=0.02)
    sess = ortboot.tune("conv.onnx")
    (new,) = sess.tuning
    assert (new.shapes, new.graph, new.rewritten) == ({}, False, True) and "1 Conv" in new.reason
    assert {path_of(sess.run, None, image(width)) for width in range(8, 60)} == {"rewritten"}

    paths = [path_of(sess.run, None, image(7)) for _ in range(40)]
    assert paths[:15] == ["rewritten"] * 15 and paths[25:] == ["original"] * 15
    assert path_of(sess.run, None, image(8)) == "rewritten"
    assert agrees(sess, image(7)) and agrees(sess, image(8))

    reason = "it keeps coming, and takes 10 ms, against 20 when rewritten"
    assert sess.tuning == (new, ortboot.Tuning({"x": (1, 2, 6, 7)}, False, None, reason, False))
    """
    assert warnings_of(gpu, code) == []


def test_each_way_to_run_moves_and_a_nan_gets_the_original(gpu):
    code = """
    from ways_to_run import asynchronously, bound_as_optimum_does, with_ort_values, with_vectors
    slow_down(original=0.01, rewritten=0.02)

    def as_lists(sess, x):
        return sess.run(None, {"x": x.tolist()})[0]

    good = image(7)["x"]
    bad = good * numpy.where(numpy.arange(7), 1, numpy.nan).astype("float32")
    plain = ort.InferenceSession("conv.onnx", providers=[CPU])
    for way in (as_lists, with_ort_values, with_vectors, bound_as_optimum_does, asynchronously):
        sess = ortboot.tune("conv.onnx")
        for before in ("rewritten", "original"):
            assert path_of(way, sess, good) == before, way
            assert path_of(way, sess, bad).endswith("original")
            for x in (good, bad):
                assert numpy.allclose(way(sess, x), plain.run(None, {"x": x})[0], 0, 1e-5, True)
            for _ in range(30):
                way(sess, good)
        shapes = {} if way is bound_as_optimum_does else {"x": good.shape}
        assert sess.tuning[1].shapes == shapes, way
    """
    assert warnings_of(gpu, code) == []


def test_it_is_an_inference_session(gpu):
    code = """
    import copy, gc, weakref
    gc.disable()
    def options():
        made = ort.SessionOptions()
        made.enable_profiling = True
        return made

    slow_down(original=0.01, rewritten=0.02)
    sess = ortboot.tune("conv.onnx", options=options, provider_options=[{"use_tf32": 0}])
    assert isinstance(sess, ort.InferenceSession) and type(sess) is ortboot.TunedSession
    assert sess._model_path == "conv.onnx" and sess.asked[CUDA]["use_tf32"] == 0
    assert all(getattr(sess, name) is value for name, value in vars(sess.session).items())
    for name in dir(ort.InferenceSession):
        if name.startswith("get_") and name != "get_provider_graph_assignment_info":
            assert getattr(sess, name)() == getattr(sess.session, name)(), name
    assert not hasattr(sess, "absent") and agrees(copy.copy(sess), image(7))
    ortboot.verify(sess)

    for _ in range(40):
        sess.run(None, image(7))
    profile = sess.end_profiling()
    assert "rewritten" not in profile and "model_run" in open(profile).read()

    sess.enable_fallback()
    assert sess._enable_fallback
    sess.disable_fallback()
    assert not sess._enable_fallback
    other = copy.copy(sess)
    other.set_providers([CUDA])
    assert chooses(sess) and other.tuning[0].reason.startswith("set_providers() has started")
    assert agrees(type(sess)("conv.onnx", providers=[CPU]), image(7))
    sess.set_providers([CPU])
    assert sess.get_providers() == sess.session.get_providers() == [CPU]
    assert agrees(sess, image(7)) and sess.tuning[0].reason == "the session is not on CUDA"

    below = weakref.ref(sess.session)
    del sess
    assert below() is None
    """
    assert warnings_of(gpu, code) == []


def test_varying_shapes_forces_one_path(gpu):
    code = """
    slow_down(original=0.01, rewritten=0.02)
    sess = ortboot.tune("conv.onnx", varying_shapes=True)
    assert {path_of(sess.run, None, image(7)) for _ in range(60)} == {"rewritten"}

    ortboot.patch(tune=True)
    sess = ortboot.tune("conv.onnx", varying_shapes=False)
    assert path_of(sess.run, None, image(7)) == ""
    assert sess.tuning == (ortboot.Tuning({}, False, None, "varying_shapes is False"),)
    """
    assert warnings_of(gpu, code) == []


@pytest.mark.parametrize("faster", ["original", "rewritten"])
def test_an_example_that_gets_no_graph_keeps_to_the_faster_model(gpu, faster):
    code = f"""
    slow_down(**dict(original=0.02, rewritten=0.02) | dict({faster}=0.01))
    sess = ortboot.tune("conv.onnx", image(7))
    (tuning,) = sess.tuning
    assert not tuning.graph and tuning.rewritten == {faster == "rewritten"}
    assert tuning.reason.endswith("2.0 times as fast as the original") == tuning.rewritten
    assert {{path_of(sess.run, None, image(7)) for _ in range(300)}} == {{{faster!r}}}
    assert path_of(sess.run, None, image(8)) == "rewritten"
    """
    assert warnings_of(gpu, code) == []


def test_quantised_work_moves_even_at_a_fixed_shape_and_gets_no_warning(gpu):
    """Not one node of the original is on CUDA, so session() refuses it."""
    code = """
    sess = ortboot.tune("int8.onnx")
    assert sess.tuning[0].rewritten and "1 MatMulInteger" in sess.tuning[0].reason
    assert agrees(sess, ROWS, "int8.onnx")
    assert agrees(sess, {"x": ROWS["x"] * numpy.nan}, "int8.onnx")
    ortboot.verify(sess)
    assert refusal("int8.onnx")
    """
    assert warnings_of(gpu, code) == []


def test_without_onnx_it_warns_only_of_a_model_that_would_have_gained(gpu):
    code = f"""
    sys.modules["onnx"] = None
    assert ortboot.tune({MATMUL!r}).tuning[0].reason == "a rewrite would gain nothing"
    sess = ortboot.tune("conv.onnx")
    assert agrees(sess, image(7)) and "needs the onnx package" in sess.tuning[0].reason
    """
    (warning,) = warnings_of(gpu, code)
    assert "'conv.onnx'" in warning and "pip install" in warning


def test_without_onnx_a_quantised_model_gets_one_warning(gpu):
    text = """(float[3, 4] x) => (int32[] y) {
        positive = Relu(x)
        q, scale, zero = DynamicQuantizeLinear(positive)
        y = MatMulInteger(q, k, zero)
    }"""
    save(gpu.cwd / "int8.onnx", text, k=numpy.ones((4, 2), "uint8"))
    (warning,) = warnings_of(gpu, 'sys.modules["onnx"] = None; ortboot.tune("int8.onnx", None)')
    assert "needs the onnx package" in warning
    (warning,) = warnings_of(gpu, 'ortboot.tune("int8.onnx", varying_shapes=False)')
    assert warning.startswith("Much of the work")


def test_a_shape_at_which_the_original_fails_stays_on_the_rewritten_model(gpu):
    code = """
    import pytest
    slow_down(original=0.01, rewritten=0.02)
    sess = ortboot.tune("conv.onnx")
    def fail(*arguments):
        RUNS.append("original")
        raise RuntimeError("Failed to allocate memory")
    sess._sess.original.run = fail
    paths = [path_of(sess.run, None, image(7)) for _ in range(3000)]
    assert 0 < sum("original" in path for path in paths) < 10 and agrees(sess, image(7))

    # A wrong call fails on both, and does not end a plan.
    sess = ortboot.tune("conv.onnx")
    for _ in range(40):
        sess.run(None, image(7))
    with pytest.raises(Exception, match="Unexpected input data type"):
        sess.run(None, {"x": image(7)["x"].astype("float64")})
    assert path_of(sess.run, None, image(7)) == "original"
    """
    assert warnings_of(gpu, code) == []


def test_no_run_moves_to_a_cpu_kernel_that_saturates(gpu):
    """Whether this machine's does, depends on its CPU. Where it does not, the shape moves."""
    text = "(uint8[3, 4] x) => (int32[] y) { y = MatMulInteger(x, k) }"
    save(gpu.cwd / "int8.onnx", text, k=numpy.full((4, 2), 127, "int8"))
    code = """
    slow_down(original=0.01, rewritten=0.02)
    feed = {"x": numpy.full((3, 4), 255, "uint8")}
    sess = ortboot.tune("int8.onnx")
    assert {sess.run(None, feed)[0].item(0) for _ in range(60)} == {4 * 255 * 127}
    is_exact = agrees(sess, feed, "int8.onnx")
    assert path_of(sess.run, None, feed) == ("original" if is_exact else "rewritten")
    """
    assert warnings_of(gpu, code) == []


@pytest.mark.parametrize(
    "start",
    [
        "del ort.SessionOptions.use_per_session_threads",
        "ort.set_global_thread_pool_sizes(1, 1); made.use_per_session_threads = False",
    ],
    ids=["as in 1.22", "a global pool"],
)
def test_a_quantised_model_is_rewritten_whichever_threads_it_has(gpu, start):
    code = f"""
    made = ort.SessionOptions()
    {start}
    ortboot.patch(tune=True)
    assert hasattr(ortboot.session("int8.onnx", made)._sess, "rewritten")
    """
    assert warnings_of(gpu, code) == []


def test_on_another_provider_nothing_is_tuned(gpu):
    code = """
    sess = ortboot.tune("conv.onnx", image(7), providers=[CPU])
    assert sess.tuning[0].reason == "the session is on the CPU" and not chooses(sess)
    assert agrees(sess, image(7)) and "onnx" not in sys.modules
    """
    assert warnings_of(gpu, code) == []


def test_threads_get_right_outputs_while_shapes_move(gpu):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    slow_down(original=0.01, rewritten=0.05)
    sess = ortboot.tune("conv.onnx")
    plain = ort.InferenceSession("conv.onnx", providers=[CPU])
    def is_right(run):
        feed = image(7 + run // 200 if run % 5 else 20 + run % 97)
        return numpy.allclose(sess.run(None, feed)[0], plain.run(None, feed)[0], 0, 1e-5)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(1000)))
    assert set(RUNS) == {"original", "rewritten"}
    """
    assert warnings_of(gpu, code) == []


PROGRAM = f"""{PRELUDE}
ort.get_available_providers = lambda: [CUDA, CPU]
warnings.simplefilter("error")

class Subclass(ort.InferenceSession):
    def __init__(self, path, providers):
        super().__init__(path, providers=providers)
        self.path = path

made = [
    (ort.InferenceSession("conv.onnx", providers=[CUDA, CPU]), image(7)),
    (Subclass("conv.onnx", [(CUDA, {{}})]), image(7)),
    (Subclass("int8.onnx", [CUDA]), ROWS),
    (Subclass("conv.onnx", [CPU]), image(7)),
]
assert all(agrees(sess, feed, sess._model_path) for sess, feed in made)
assert [type(sess) for sess, _ in made] == [ort.InferenceSession, *[Subclass] * 3]
assert chooses(made[0][0])
print(json.dumps([hasattr(sess._sess, "rewritten") for sess, _ in made]))
"""


@pytest.mark.parametrize(
    ("way", "require_gpu"), [("patch", False), ("patch", True), ("run", True), ("variable", False)]
)
def test_each_session_of_a_program_that_asks_for_cuda(gpu, way, require_gpu):
    if way == "run":
        flags = ["--tune", *["--require-gpu"] * require_gpu]
        done = gpu.cli("run", *flags, write(gpu.cwd / "app.py", PROGRAM))
    elif way == "patch":
        start = f"import ortboot; ortboot.patch(tune=True); ortboot.patch({require_gpu=})\n"
        done = gpu.start("-c", start + PROGRAM)
    else:
        gpu.env |= {"ORTBOOT_TUNE": "1", "ORTBOOT_REQUIRE_GPU": str(int(require_gpu))}
        done = gpu.start("-c", "import ortboot\n" + PROGRAM)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [True, True, True, False]


def test_patch_overrides_the_variable(gpu):
    gpu.env["ORTBOOT_TUNE"] = "1"
    code = """
    assert chooses(ortboot.session("conv.onnx"))
    ortboot.patch(tune=False)
    assert not chooses(ortboot.session("conv.onnx"))
    """
    assert warnings_of(gpu, code) == []


def test_bench_says_what_was_chosen_and_why(gpu):
    code = """
    from ortboot._bench import timing
    from ortboot._cli import main
    from ortboot._tune import tuner
    timing.without_copies = lambda *_: None  # That needs a real GPU.
    tuner.Tuner._time = lambda *_: (3, 1)
    main("bench conv.onnx --shape x=1x2x6x7 --seconds 0.01 --batch 1 --tune".split())
    """
    done = gpu.start("-c", textwrap.dedent(code))
    assert "with a rewritten model." in done.stdout, done.stderr
    assert "no CUDA graph at batch 1" in done.stdout and "3.0 times as fast" in done.stdout
