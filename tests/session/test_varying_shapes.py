"""When `varying_shapes` rewrites a model, and what it says when it cannot.

The sessions only claim to be on CUDA: their nodes run on the CPU. Others run on a real GPU.
"""

import json
import queue
import re
import textwrap
import threading
from unittest import mock

import numpy
import onnxruntime
import pytest
from machine import write

from ortboot._models import CONV, MATMUL, protobuf
from ortboot._session.varying.pair import Pair

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.linux

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
SEARCH = "cudnn_conv_algo_search"

PRELUDE = """\
import json, os, sys, warnings
import numpy
import onnxruntime as ort
CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
X = {"x": numpy.random.default_rng(0).standard_normal((1, 2, 6, 7), "float32")}

def is_rewritten(sess):
    return hasattr(sess._sess, "rewritten")

def agrees(sess, path="model.onnx"):
    expected = ort.InferenceSession(path, providers=[CPU]).run(None, X)[0]
    return numpy.allclose(sess.run(None, X)[0], expected, atol=1e-5)
"""


def model(shape="n, 2, h, w", seed=0):
    text = f"g (float[{shape}] x) => (float[] y) {{ y = Conv(x, w) }}"
    parsed = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    weight = numpy.random.default_rng(seed).standard_normal((4, 2, 3, 3), "float32")
    parsed.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return parsed


def save_with_weights_apart(path, seed=0):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model(seed=seed), path, save_as_external_data=True, location="w", size_threshold=0)


@pytest.fixture
def gpu(machine):
    onnx.save(model(), machine.cwd / "model.onnx")
    return machine.onnxruntime().wheels().driver().pretend_cuda()


def warnings_of(machine, code):
    """The text of each of our warnings. The code has the prelude's names, and may assert."""
    return [text for _, text in machine.warnings(PRELUDE + textwrap.dedent(code))]


def test_only_when_asked_and_nothing_of_the_callers_changes(gpu):
    before = (gpu.cwd / "model.onnx").read_bytes()
    code = f"""
    assert not is_rewritten(ortboot.session("model.onnx")) and "onnx" not in sys.modules

    options, search = ort.SessionOptions(), {{{SEARCH!r}: "EXHAUSTIVE"}}
    for source in ("model.onnx", open("model.onnx", "rb").read()):
        sess = ortboot.session(source, options, [(CUDA, search)], varying_shapes=True)
        assert type(sess) is ort.InferenceSession and is_rewritten(sess) and agrees(sess)
        assert not sess._sess.rewritten.session_options.enable_mem_pattern
        nodes = sess._sess.rewritten.get_provider_graph_assignment_info()[0].get_nodes()
        assert nodes and "Conv" not in [node.op_type for node in nodes]
        assert (sess.asked[CUDA][{SEARCH!r}], search[{SEARCH!r}]) == ("HEURISTIC", "EXHAUSTIVE")

        sess.set_providers([CPU])
        assert not is_rewritten(sess) and agrees(sess)
    """
    assert warnings_of(gpu, code) == []
    assert [path.read_bytes() for path in gpu.cwd.iterdir()] == [before]


def test_it_does_nothing_where_it_cannot_help(gpu):
    onnx.save(model("1, 2, 6, 7"), gpu.cwd / "fixed.onnx")
    code = f"""
    def session(*arguments, **keywords):
        return ortboot.session(*arguments, varying_shapes=True, **keywords)

    session("fixed.onnx")
    session({MATMUL!r})
    session("model.onnx", providers=[CPU])
    session("model.onnx", providers=[(CUDA, {{"enable_cuda_graph": True}})])

    options = ort.SessionOptions()
    for name, size in dict(n=1, h=6, w=7).items():
        options.add_free_dimension_override_by_name(name, size)
    assert not is_rewritten(session("model.onnx", options))
    assert "onnx" not in sys.modules
    """
    assert warnings_of(gpu, code) == []


def test_a_release_that_has_no_such_cost(machine):
    machine.onnxruntime(version="1.19.2").wheels().driver().pretend_cuda()
    code = f"assert not is_rewritten(ortboot.session({CONV!r}, varying_shapes=True))"
    assert warnings_of(machine, code) == []


@pytest.mark.parametrize("has_driver", [False, True], ids=["refused", "silent fallback"])
def test_a_fallback_to_the_cpu_gets_the_model_as_it_is(machine, has_driver):
    machine.onnxruntime().wheels()
    if has_driver:
        machine.driver()
    code = f"""
    sess = ortboot.session({CONV!r}, allow_cpu=True, varying_shapes=True)
    assert not any(node.name.startswith("ortboot") for node in placement(sess))
    """
    (warning,) = warnings_of(machine, "from ortboot._session.graph import placement\nif 1:" + code)
    assert warning.startswith("Running on the CPU.")


def test_without_onnx(gpu):
    code = """
    sys.modules["onnx"] = None
    sess = ortboot.session("model.onnx", varying_shapes=True)
    assert not is_rewritten(sess) and agrees(sess)
    """
    (warning,) = warnings_of(gpu, code)
    assert warning.startswith("New input shapes stay slow for 'model.onnx': the rewrite needs")
    assert re.search(r'pip install (--python \S+ )?"onnx>=1.16"$', warning)


def test_a_release_whose_io_binding_would_not_work(gpu):
    code = """
    from ortboot._session.varying import pair
    pair._CONDUIT = "what 1.20 lacks"
    assert not is_rewritten(ortboot.session("model.onnx", varying_shapes=True))
    """
    (warning,) = warnings_of(gpu, code)
    assert "needs onnxruntime 1.21 or later" in warning


def test_a_model_that_draws_from_a_seed(gpu):
    seeded = model()
    seeded.graph.node.append(onnx.helper.make_node("RandomNormalLike", ["y"], ["z"], seed=1.0))
    seeded.graph.output.add(name="z")
    onnx.save(seeded, gpu.cwd / "seeded.onnx")
    code = 'assert not is_rewritten(ortboot.session("seeded.onnx", varying_shapes=True))'
    (warning,) = warnings_of(gpu, code)
    assert "from a seed" in warning


def test_an_ort_file(gpu):
    for name, shape in (("free", "n, 2, h, w"), ("fixed", "1, 2, 6, 7")):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(gpu.cwd / f"{name}.ort")
        onnxruntime.InferenceSession(model(shape).SerializeToString(), options)
    code = """
    assert agrees(ortboot.session("free.ort", varying_shapes=True))
    assert agrees(ortboot.session("fixed.ort", varying_shapes=True))
    """
    (warning,) = warnings_of(gpu, code)
    assert "'free.ort': an .ort file cannot be rewritten" in warning


def test_the_optimised_model_that_is_saved_is_not_rewritten(gpu):
    code = """
    options = ort.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    sess = ortboot.session("model.onnx", options, varying_shapes=True)
    assert is_rewritten(sess) and agrees(sess)
    """
    assert warnings_of(gpu, code) == []
    assert b"ortboot" not in (gpu.cwd / "optimised.onnx").read_bytes()


def test_a_rewritten_model_that_does_not_load(gpu):
    code = """
    from ortboot._rewrite import convolutions
    convolutions.MICROSOFT = "no.such.domain"
    sess = ortboot.session("model.onnx", varying_shapes=True)
    assert not is_rewritten(sess) and agrees(sess)
    """
    (warning,) = warnings_of(gpu, code)
    assert "the rewrite failed" in warning and "no.such.domain" in warning


def test_a_broken_model_raises_its_own_error_and_no_warning(gpu):
    broken = model()
    broken.graph.node[0].input[0] = "absent"
    onnx.save(broken, gpu.cwd / "broken.onnx")
    code = """
    errors = []
    for varying_shapes in (False, True):
        try:
            ortboot.session("broken.onnx", varying_shapes=varying_shapes)
        except Exception as error:
            errors.append(repr(error))
    assert len(errors) == 2 and errors[0] == errors[1]
    """
    assert warnings_of(gpu, code) == []


def test_weights_in_other_files(gpu):
    """Two models whose weights have one name share the options. One lies in a cache of links."""
    save_with_weights_apart(gpu.cwd / "plain/model.onnx", seed=1)
    save_with_weights_apart(gpu.cwd / "blobs/model.onnx", seed=2)
    (gpu.cwd / "snapshot").mkdir()
    for name in ("model.onnx", "w"):
        (gpu.cwd / "blobs" / name).rename(gpu.cwd / f"blobs/hash of {name}")
        (gpu.cwd / "snapshot" / name).symlink_to(f"../blobs/hash of {name}")

    code = """
    import ortboot
    warnings.simplefilter("error")
    for options in (None, ort.SessionOptions()):
        for path in ("plain/model.onnx", "snapshot/model.onnx"):
            sess = ortboot.session(path, options, varying_shapes=True)
            assert is_rewritten(sess) and agrees(sess, path)
            sess.set_providers([CPU])
            assert agrees(sess, path)
        assert agrees(ortboot.session("plain/model.onnx", options), "plain/model.onnx")
    """
    done = gpu.start("-c", "import ortboot\n" + PRELUDE + textwrap.dedent(code))
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_share_options_and_each_model_keeps_its_weights(gpu):
    """The options are looked at while each native session is built, as another thread could."""
    for seed in (1, 2):
        save_with_weights_apart(gpu.cwd / f"{seed}/model.onnx", seed)
    code = """
    from concurrent.futures import ThreadPoolExecutor
    from ortboot._session.graph import entry
    options = ort.SessionOptions()
    seen = set()
    create = ort.InferenceSession._create_inference_session

    def look_and_create(*arguments):
        folder = entry(options, "session.model_external_initializers_file_folder_path")
        seen.add((folder, options.enable_mem_pattern, options.log_severity_level))
        create(*arguments)

    def has_its_weights(number):
        path = f"{1 + number % 2}/model.onnx"
        sess = ortboot.session(path, options, varying_shapes=number % 3 > 0)
        return agrees(sess, path) and is_rewritten(sess) == (number % 3 > 0)

    ort.InferenceSession._create_inference_session = look_and_create
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(has_its_weights, range(24)))
    assert seen == {(None, True, -1)}
    """
    assert warnings_of(gpu, code) == []


REPLACED = """
other = numpy.random.default_rng(5).standard_normal((4, 2, 3, 3), "float32")
value = ort.OrtValue.ortvalue_from_numpy(other)
options = ort.SessionOptions()
# Above this level, the CPU provider lays a Conv's weights out anew, from the file.
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
"""


def test_a_weight_that_add_initializer_replaces(gpu):
    onnx.save(model(seed=5), gpu.cwd / "other.onnx")
    code = """
options.add_initializer("of another model", value)
assert is_rewritten(ortboot.session("model.onnx", options, varying_shapes=True))
options.add_initializer("w", value)
assert agrees(ortboot.session("model.onnx", options, varying_shapes=True), "other.onnx")
"""
    (warning,) = warnings_of(gpu, REPLACED + code)
    assert "its options replace the weight 'w'" in warning


def test_an_external_weight_that_the_options_replace(gpu):
    onnx.save(model(seed=5), gpu.cwd / "other.onnx")
    save_with_weights_apart(gpu.cwd / "apart/model.onnx")
    code = """
options.add_external_initializers(["w"], [value])
sess = ortboot.session("apart/model.onnx", options, varying_shapes=True)
assert is_rewritten(sess) and agrees(sess, "other.onnx")
"""
    assert warnings_of(gpu, REPLACED + code) == []


def test_each_way_to_run_gives_the_original_what_the_rewritten_model_cannot_do(gpu):
    """The original is swapped for one with other weights, to see which of the two has run."""
    onnx.save(model(seed=5), gpu.cwd / "other.onnx")
    code = """
import ortboot
from ways_to_run import WAYS, run
sess = ortboot.session("model.onnx", varying_shapes=True)
plain = ort.InferenceSession("model.onnx", providers=[CPU])
other = ort.InferenceSession("other.onnx", providers=[CPU])
sess._sess.original = other._sess
good = X["x"]
bad = numpy.concatenate([good, good])
bad[0, 0, 0, 0] = numpy.nan
for way in WAYS:
    assert numpy.allclose(way(sess, good), run(plain, good), atol=1e-5), way
    assert numpy.array_equal(way(sess, bad), run(other, bad), equal_nan=True), way
    try:
        way(sess, good[:, :1])
    except Exception as error:
        assert "invalid dimensions for input: x" in str(error), error
    else:
        raise AssertionError(way)
"""
    done = gpu.start("-c", "import ortboot\n" + PRELUDE + code)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_bindings_inputs_have_arrived_before_the_rewritten_model_runs():
    """They are copied on the original's stream. On a GPU that others use, a run overtakes that."""
    calls = mock.Mock()
    Pair(calls.original, calls.rewritten, "gpu:0").run_with_iobinding(calls.binding, None)
    assert [name for name, _, _ in calls.mock_calls] == [
        "binding.synchronize_inputs",
        "rewritten.run_with_iobinding",
    ]


def test_the_caller_may_refill_its_dict_once_run_async_has_returned():
    refilled = threading.Event()
    results = queue.SimpleQueue()

    def run(names, feed, run_options):
        assert refilled.wait(60)
        return [feed["x"]]

    pair = Pair(mock.Mock(), mock.Mock(run=run), "gpu:0")
    feed = {"x": "first"}
    pair.run_async(None, feed, lambda *result: results.put(result), "data", None)
    feed["x"] = "second"
    refilled.set()
    assert results.get(timeout=60) == (["first"], "data", "")


def test_a_session_is_freed_with_its_last_reference(gpu):
    code = """
    import gc, weakref
    gc.disable()
    sess = ortboot.session("model.onnx", varying_shapes=True)
    sess.run(None, {"x": X["x"] * numpy.nan})
    natives = [weakref.ref(sess._sess.original), weakref.ref(sess._sess.rewritten)]
    del sess
    assert [native() for native in natives] == [None, None]
    """
    assert warnings_of(gpu, code) == []


def test_with_optimisation_off_the_weights_are_still_computed_once_and_nothing_else_changes(gpu):
    """onnxruntime logs each optimiser that it applies."""
    code = """
import ortboot
from ortboot._session import native
ortboot.session("model.onnx")  # The first one warms cuDNN up, with a session of its own.
native.ONLY_FATAL = 0
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
options.log_severity_level = 0
ortboot.session("model.onnx", options)
print("and now both", file=sys.stderr, flush=True)
sess = ortboot.session("model.onnx", options, varying_shapes=True)
nodes = sess._sess.rewritten.get_provider_graph_assignment_info()[0].get_nodes()
assert "Neg" not in [node.op_type for node in nodes] and agrees(sess)
assert options.graph_optimization_level == ort.GraphOptimizationLevel.ORT_DISABLE_ALL
"""
    done = gpu.start("-c", "import ortboot\n" + PRELUDE + code)
    assert done.returncode == 0, done.stderr[-1000:]
    logs = done.stderr.split("and now both")
    plain, both = (set(re.findall(r"GraphTransformer (\w+)", log)) for log in logs)
    assert both - plain == {"ConstantFolding"}


def test_the_profile_has_the_runs(gpu):
    code = """
    options = ort.SessionOptions()
    options.enable_profiling = True
    sess = ortboot.session("model.onnx", options, varying_shapes=True)
    assert agrees(sess)
    assert any(event["name"] == "model_run" for event in json.load(open(sess.end_profiling())))
    """
    assert warnings_of(gpu, code) == []
    profiles = [json.loads(path.read_text()) for path in gpu.cwd.glob("*.json")]
    assert len(profiles) == 2 and all(profiles)


def test_tune_serves_other_shapes_from_the_rewritten_model(gpu):
    code = """
    from ortboot._session import varying
    fast = ortboot.tune("model.onnx", X, varying_shapes=True)
    assert is_rewritten(fast.session) and agrees(fast)
    reference = varying.original(fast.session)
    assert not is_rewritten(reference) and agrees(reference) and is_rewritten(fast.session)
    """
    assert warnings_of(gpu, code) == []


def test_the_doctor_mentions_it_for_a_model_that_could_gain(gpu):
    assert "ortboot.tune(" in " ".join(gpu.doctor("model.onnx")["notes"])
    assert "ortboot.tune(" not in " ".join(gpu.doctor(MATMUL)["notes"])


def test_bench_measures_it_beside_the_plain_session(gpu):
    """Without IO binding, which needs a real GPU."""
    code = """
    from ortboot._cli import main
    from ortboot._bench import timing
    timing.without_copies = lambda *_: None
    arguments = ["bench", "model.onnx", "--seconds", "0.01", "--batch", "1"]
    main([*arguments, "--json"])
    main(arguments)
    from ortboot._rewrite import convolutions
    convolutions._general = lambda layer, folded, builder: convolutions._fused_conv(
        layer, builder, ["x", folded.weight], 1
    )
    main(arguments)
    sys.modules["ortboot._rewrite"] = None
    main(arguments)
    """
    done = gpu.start("-c", "import ortboot\n" + PRELUDE + textwrap.dedent(code))
    result, end = json.JSONDecoder().raw_decode(done.stdout)
    measured = result["varying_shapes"]
    assert measured["new_shape_ms"] > 0 and measured["p50_ms"] > 0 and measured["error"] is None

    _, with_onnx, wrong, without = done.stdout[end:].split("Shapes:")
    assert "With varying_shapes=True it takes" in with_onnx
    assert "its outputs differ from the plain session's" in wrong and "With varying" not in wrong
    assert "needs the onnx package" in without and "With varying_shapes" not in without


PROGRAM = f"""{PRELUDE}
ort.get_available_providers = lambda: [TENSORRT, CUDA, CPU]
warnings.simplefilter("error")

class Subclass(ort.InferenceSession):
    __hash__ = None
    get_inputs = None

def outcome(*arguments):
    sess = Subclass("model.onnx", None, *arguments)
    assert agrees(sess) and sess._model_path == "model.onnx"
    return is_rewritten(sess), sess.asked.get(CUDA, {{}}).get({SEARCH!r})

outcomes = [
    outcome([(CUDA, {{{SEARCH!r}: "EXHAUSTIVE"}}), CPU]),
    outcome(["CoreMLExecutionProvider", CUDA]),
    outcome([CUDA], [{{{SEARCH!r}: "DEFAULT"}}]),
    outcome([TENSORRT, CUDA]),
    outcome([CPU, CUDA]),
    outcome([CPU]),
]
import ortboot
print(json.dumps([outcomes, is_rewritten(ortboot.session("model.onnx"))]))
"""


@pytest.mark.parametrize("more", [[], ["--require-gpu"]])
def test_run_rewrites_each_session_that_is_led_by_cuda(gpu, more):
    done = gpu.cli("run", "--varying-shapes", *more, write(gpu.cwd / "app.py", PROGRAM))
    assert done.returncode == 0, done.stderr
    rewritten = [[True, "HEURISTIC"], [True, "HEURISTIC"], [True, "DEFAULT"]]
    # Where the GPU is required, the absent TensorRT is left out, and CUDA goes before the CPU.
    others = [[True, "HEURISTIC"] if more else [False, None]] * 2
    assert json.loads(done.stdout) == [[*rewritten, *others, [False, None]], True]


def test_run_lets_a_program_fall_back_unless_the_gpu_is_required(machine):
    code = f"import onnxruntime as rt; rt.InferenceSession({CONV!r}, providers=[{CUDA!r}])"
    write(machine.onnxruntime().wheels().cwd / "app.py", code)
    assert machine.cli("run", "--varying-shapes", "app.py").returncode == 0
    done = machine.cli("run", "--varying-shapes", "--require-gpu", "app.py")
    assert "GpuUnavailableError: There is no NVIDIA driver" in done.stderr


@pytest.mark.parametrize(
    ("size", "is_free"),
    [({"dim_value": 3}, False), ({"dim_value": -1}, True), ({"dim_param": "n"}, True), ({}, True)],
)
def test_a_free_input_is_seen_without_onnx(size, is_free):
    parsed = model("2, 6, 7")
    parsed.graph.input[0].type.tensor_type.shape.dim.add(**size)
    assert protobuf.has_free_input(parsed.SerializeToString()) == is_free

    parsed.graph.input[0].type.tensor_type.ClearField("shape")
    assert protobuf.has_free_input(parsed.SerializeToString())
