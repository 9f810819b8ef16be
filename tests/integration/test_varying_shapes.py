"""When `varying_shapes` rewrites a model, and what it says when it cannot.

The sessions only claim to be on CUDA: their nodes run on the CPU. tests/gpu has the real thing.
"""

import json
import textwrap

import numpy
import onnxruntime
import pytest
from machine import write

from ortboot._models import CONV, MATMUL, protobuf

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
    return isinstance(sess.built_from, bytes) and b"FusedConv" in sess.built_from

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
        assert not sess.get_session_options().enable_mem_pattern and options.enable_mem_pattern
        assert (sess.asked[CUDA][{SEARCH!r}], search[{SEARCH!r}]) == ("HEURISTIC", "EXHAUSTIVE")

        sess.set_providers([CPU])
        assert sess.built_from == source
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
    assert "onnx" not in sys.modules

    options = ort.SessionOptions()
    for name, size in dict(n=1, h=6, w=7).items():
        options.add_free_dimension_override_by_name(name, size)
    assert not is_rewritten(session("model.onnx", options))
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
    assert warning.endswith('pip install "ortboot[varying-shapes]"')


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
    assert agrees(ortboot.session("model.onnx", options, varying_shapes=True))
    """
    (warning,) = warnings_of(gpu, code)
    assert "its options save the optimised model" in warning
    assert b"ortboot" not in (gpu.cwd / "optimised.onnx").read_bytes()


def test_a_rewritten_model_that_does_not_load(gpu):
    code = """
    from ortboot._rewrite import convolutions
    convolutions.MICROSOFT = "no.such.domain"
    sess = ortboot.session("model.onnx", varying_shapes=True)
    assert not is_rewritten(sess) and agrees(sess)
    assert sess.get_session_options().enable_mem_pattern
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
        if options is None:
            print("With no options, nothing is logged.", file=sys.stderr)
    """
    done = gpu.start("-c", "import ortboot\n" + PRELUDE + textwrap.dedent(code))
    assert done.returncode == 0 and done.stderr.startswith("With no options"), done.stderr


def test_weights_in_another_file_before_onnxruntime_takes_their_folder(machine):
    machine.onnxruntime(version="1.20.1").wheels().driver().pretend_cuda()
    save_with_weights_apart(machine.cwd / "plain/model.onnx")
    code = """
    sess = ortboot.session("plain/model.onnx", varying_shapes=True)
    assert is_rewritten(sess) and agrees(sess, "plain/model.onnx")
    assert open("plain/w", "rb").read() in sess.built_from
    """
    assert warnings_of(machine, code) == []


def test_tune_serves_other_shapes_from_the_rewritten_model(gpu):
    code = """
    from ortboot._tune import fixed, trial
    fast = ortboot.tune("model.onnx", X, varying_shapes=True)
    assert is_rewritten(fast.session) and agrees(fast)
    tuner = trial.Tuner(fast.session, fixed.Recipe("model.onnx", None, 0))
    assert not is_rewritten(tuner._reference)
    """
    assert warnings_of(gpu, code) == []


def test_the_doctor_mentions_it_for_a_model_that_could_gain(gpu):
    assert "varying_shapes=True" in " ".join(gpu.doctor("model.onnx")["notes"])
    assert "varying_shapes=True" not in " ".join(gpu.doctor(MATMUL)["notes"])


def test_bench_measures_it_beside_the_plain_session(gpu):
    """Without IO binding, which needs a real GPU."""
    code = """
    from ortboot._cli import main
    from ortboot._cli.bench import timing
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
    assert json.loads(done.stdout) == [rewritten + [[False, None]] * 3, True]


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
