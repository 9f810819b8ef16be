"""`ortboot bench` without a GPU: inputs, output and errors. The GPU's rows have their own file."""

import json
import math
import os
import shutil
from types import SimpleNamespace

import numpy
import pytest
from machine import CONV, MATMUL

from ortboot import _models
from ortboot._cli import main

pytestmark = pytest.mark.linux  # The Wine run has neither onnx nor matplotlib.


@pytest.fixture
def bench(capsys):
    def run(*arguments, status=0):
        assert main(["bench", "--seconds", "0.01", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


@pytest.fixture
def identity(tmp_path):
    """A model that hands back its inputs, which are given in ONNX's text syntax."""
    import onnx.parser

    def make(*inputs):
        names = [text.split()[-1] for text in inputs]
        nodes = "\n".join(f"{name}_out = Identity({name})" for name in names)
        graph = (
            f"g({', '.join(inputs)}) => ({', '.join(f'{text}_out' for text in inputs)}) {{{nodes}}}"
        )
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
        onnx.save(model, tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return make


def test_with_no_gpu_it_measures_the_cpu_and_says_why(bench, tmp_path):
    text = bench("--plot", tmp_path / "chart.png")
    assert text.startswith("The GPU was not measured. ") and "p99" in text
    assert "no NVIDIA driver" in text.splitlines()[0] and "nvidia-cudnn" not in text
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_json(bench):
    result = bench("--json", "--batch", "2,1", "--shape", "height=32", "--shape", "width=64")
    assert result["inputs"] == {"input": [1, 3, 32, 64]}
    assert result["gpu"] is None and result["findings"][0]["code"] == "cpu-build"
    assert [(row["provider"], row["batch"]) for row in result["rows"]] == [("CPU", 1), ("CPU", 2)]
    first = result["rows"][0]
    assert 0 < first["p50_ms"] <= first["p95_ms"] <= first["p99_ms"] and first["new_shape_ms"]


def test_every_usual_type(bench, identity):
    types = ["float", "double", "float16", "bool", "string", "int8", "uint8", "int32", "uint64"]
    inputs = [f"{kind}[n, 2] x{index}" for index, kind in enumerate(types)]
    model = identity(*inputs, "int64[n, m] ids", "float scalar", "seq(float[2]) many")
    shapes = bench(model, "--json")["inputs"]
    assert (shapes["x4"], shapes["ids"], shapes["scalar"]) == ([1, 2], [1, 128], [])


def test_inputs_from_a_file_set_shared_dimensions(bench, identity, tmp_path):
    model = identity("float[n, length, 2] audio", "int64[n, length] mask")
    numpy.savez(tmp_path / "in.npz", audio=numpy.ones((3, 50, 2)))
    result = bench(model, "--json", "--inputs", tmp_path / "in.npz")
    assert result["inputs"] == {"audio": [3, 50, 2], "mask": [3, 50]}
    assert result["rows"][0]["batch"] == 3


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([], "--shape audio=NxNx2"),
        (["--shape", "audio"], "NAME=1x3x224x224"),
        (["--shape", "video=1x2"], "It has audio, frames, n"),
        (["--shape", "audio=1x5x3"], "cannot be [1, 5, 3]"),
        (["--shape", "frames=1x5"], "takes one number"),
        (["--inputs", __file__], "not an .npz"),
        (["--inputs", "absent.npz"], "absent.npz"),
        (["--plot", "chart.doc"], ".png"),
    ],
)
def test_what_it_cannot_guess_or_use(bench, identity, arguments, text):
    assert text in bench(identity("float[n, frames, 2] audio"), *arguments, status=2)


def test_bad_models(bench, identity):
    assert "absent.onnx" in bench("absent.onnx", status=2)
    assert "cannot load" in bench(__file__, status=2)
    assert "bfloat16" in bench(identity("bfloat16[1] x"), status=2)
    assert "is fixed" in bench(identity("float[1] x"), "--batch", "2", status=2)


@pytest.mark.parametrize(
    ("actual", "expected", "difference"),
    [
        ([3.0, 4.5], [3.0, 4.0], 0.1),
        ([0.0, 0.0], [3.0, 4.0], 1),
        ([math.nan, 4.0], [3.0, 4.0], math.inf),
        ([math.nan, -math.inf, 1.0], [math.nan, -math.inf, 1.0], 0),
        ([1.0], [1.0, 1.0], math.inf),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25),
    ],
)
def test_the_difference_between_outputs(actual, expected, difference):
    assert _models.difference([numpy.array(actual)], [numpy.array(expected)]) == pytest.approx(
        difference
    )


def test_the_shipped_models_are_what_their_script_makes():
    import onnx
    import own_models

    assert (own_models.conv(), own_models.matmul()) == (onnx.load(CONV), onnx.load(MATMUL))


@pytest.fixture
def capped(machine):
    """The command in a fresh process that may use 2 GB, with its peak memory in MB as `peak`."""

    def run(*arguments):
        program = """if True:
            import resource, sys, ortboot._cli
            resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
            status = ortboot._cli.main(sys.argv[1:])
            print("PEAK", open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
            sys.exit(status)
        """
        done = machine.start("-c", program, "bench", "--seconds", "0.01", *arguments)
        assert "Traceback" not in done.stderr, done.stderr
        done.peak = int(done.stdout.split("PEAK")[1]) / 1024
        return done

    return run


@pytest.mark.slow
def test_memory_follows_the_size_of_the_input(capped, identity):
    model = identity("float[a, b, c, d, e] x")
    base, small, large = (
        capped(model, "--shape", f"x={shape}").peak
        for shape in ("1x4x32x32x32", "10x4x32x32x32", "100x4x32x32x32")
    )
    assert base < 150 and small - base < 60 and large - base < 600  # Of 0.5, 5 and 52 MB.


@pytest.mark.slow
def test_bad_calls_get_a_message_before_anything_is_measured(capped, tmp_path):
    numpy.savez_compressed(corrupt := tmp_path / "corrupt.npz", input=numpy.arange(9999.0))
    corrupt.write_bytes((data := corrupt.read_bytes())[:200] + bytes(900) + data[1100:])
    os.mkfifo(pipe := tmp_path / "pipe.npz")
    (folder := tmp_path / "chart.png").mkdir()
    for arguments, text in [
        (["--batch", "1,100000000"], "the limit is 1,024"),
        (["--shape", "input=1x3x99999x99999"], "the limit is 1,024"),
        (["--inputs", corrupt], "cannot read"),
        (["--inputs", pipe], "not a regular file"),
        (["--plot", folder], "is a folder"),
    ]:
        done = capped(*arguments)
        assert done.returncode == 2 and text in done.stderr and "p50" not in done.stdout
    assert capped("--batch", "1700").returncode == 2  # Within the limit, but not within the cap.


def test_a_name_is_drawn_as_text(bench, tmp_path):
    model = shutil.copy(MATMUL, tmp_path / "a$\\frac$b.onnx")
    bench(model, "--plot", tmp_path / "chart.svg")
    assert "a$\\frac$b.onnx" in (tmp_path / "chart.svg").read_text()


def parsed(tmp_path, text):
    import onnx.parser

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_a_model_with_random_nodes_is_timed_and_not_compared(bench, tmp_path):
    model = parsed(tmp_path, "g(float[n, 9] x) => (float[n, 9] y) {y = RandomNormalLike(x)}")
    assert "not comparable" in bench(model) and "not comparable" not in bench(MATMUL)
    assert bench(model, "--json")["rows"][0]["p50_ms"] > 0


def test_a_size_that_runs_is_found(bench, tmp_path):
    body = "s = Constant<value = int64[3] {0, 144, -1}>() r = Reshape(x, s) y = Identity(r)"
    model = parsed(tmp_path, f"g(float[n, 3, h, w] x) => (float[n, 144, ?] y) {{{body}}}")
    assert bench(model, "--json")["inputs"] == {"x": [1, 3, 48, 320]}


def test_lengths_and_scales_are_sane():
    from ortboot._bench.inputs import GUESSES, Inputs

    signature = [
        SimpleNamespace(name="input", type="tensor(int64)", shape=["batch", "phonemes"]),
        SimpleNamespace(name="input_lengths", type="tensor(int64)", shape=["batch"]),
        SimpleNamespace(name="scales", type="tensor(float)", shape=[3]),
        SimpleNamespace(name="speed", type="tensor(float)", shape=[1]),
    ]
    feed = Inputs(signature, ["phonemes=40"], None, GUESSES[0]).feed(2)
    assert feed["input_lengths"].tolist() == [40, 40] and feed["speed"].tolist() == [1]
    assert feed["scales"] == pytest.approx([0.667, 1, 0.8])


def test_no_cpu_with_nothing_else_to_measure(bench, capsys):
    assert main(["bench", "--no-cpu", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["rows"] == [] and result["findings"]


def test_each_row_of_the_gpus_is_compared_with_the_cpus_at_its_batch_size(machine):
    """The session only claims CUDA. Its times are made up, and its outputs are wrong at 16."""
    program = f"""if True:
        import ortboot._cli
        from ortboot._bench import timing
        from onnxruntime import InferenceSession

        def is_on_gpu(sess):
            return "CUDAExecutionProvider" in sess.get_providers()

        def run(sess, names, feed, *rest, real=InferenceSession.run):
            is_wrong = is_on_gpu(sess) and len(feed["input"]) == 16
            return [output * (1.5 if is_wrong else 1) for output in real(sess, names, feed, *rest)]

        def steady(call, seconds):
            _, feed = call.args
            return call(), [2.0 if is_on_gpu(call.func.__self__) else float(len(feed["input"]))]

        InferenceSession.run = run
        timing.steady = steady
        timing.without_copies = lambda *_: None
        ortboot._cli.main(["bench", {MATMUL!r}, "--json", "--batch", "1,4,16"])
    """
    done = machine.onnxruntime().wheels().driver().pretend_cuda().start("-c", program)
    rows = [row for row in json.loads(done.stdout)["rows"] if row["provider"] == "CUDA"]
    assert [(row["batch"], row["ok"], row["speedup"], row["throughput"]) for row in rows] == [
        (1, True, 0.5, 500),
        (4, True, 2, 2000),
        (16, False, None, None),
    ]
    assert [row["difference"] for row in rows] == pytest.approx([0, 0, 0.5], abs=1e-6)
