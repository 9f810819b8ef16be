"""On a real GPU, with this environment's onnxruntime-gpu: pytest -m gpu

A test that needs what the environment lacks (torch, or cuDNN as a wheel) is skipped.
"""

import collections
import importlib.util
import os
import zipfile
from pathlib import Path

import pytest
import standins
from machine import CONV, MATMUL, codes, write
from on_gpu import (
    CPU,
    CUDA,
    PLAIN,
    UNDER_WINE,
    assert_one_copy_of_each,
    parsed,
    plain_provider,
    without,
)
from standins import WINDOWS

pytestmark = pytest.mark.gpu
COMPARE = f"""
import numpy, onnxruntime
from ortboot import _models
assert sess.get_providers()[0] == {CUDA!r}
if "_det_" in model:
    import clients
    image = numpy.pad(clients.page(), [(0, 1), (0, 0), (0, 0)], "edge") / 127.5 - 1
    array = image.transpose(2, 0, 1)[None].astype("f")
else:
    shape = [size if isinstance(size, int) else 16 for size in sess.get_inputs()[0].shape]
    array = numpy.random.default_rng(0).random(shape, "f")
feed = {{sess.get_inputs()[0].name: array}}
expected = onnxruntime.InferenceSession(model, providers=[{CPU!r}]).run(None, feed)
assert numpy.abs(expected[0]).max() > 0.1
difference = _models.difference(sess.run(None, feed), expected)
assert difference < 0.01, difference
answer([difference, loaded()])
"""


def works(host, model, code):
    difference, loaded = host.run(f"model = {model!r}\n{code}\n{COMPARE}")
    assert_one_copy_of_each(loaded)
    return difference, loaded


def test_control_plain_onnxruntime_falls_back(host, libraries_in_use):
    has_toolkit = "CUDA_PATH" in os.environ if WINDOWS else Path("/usr/local/cuda/lib64").exists()
    if has_toolkit or any(library.source != "wheel" for library in libraries_in_use):
        pytest.skip("there is a system toolkit, so plain onnxruntime may work too")
    assert plain_provider(host) == CPU


@pytest.mark.parametrize("model", ["PP-OCR", "ResNet-50"])
@pytest.mark.parametrize(
    "way",
    {
        "session": "import ortboot; sess = ortboot.session(model)\n"
        "assert 'torch' not in sys.modules",
        "drop-in": f"import ortboot as onnxruntime; sess = {PLAIN}",
        "before": f"import ortboot, onnxruntime; sess = {PLAIN}; ortboot.verify(sess)",
        "after": f"import onnxruntime, ortboot; sess = {PLAIN}",
        "best": "import ortboot; best = list(ortboot.best_providers().items())\n"
        "import onnxruntime; sess = onnxruntime.InferenceSession(model, providers=best)",
    }.items(),
    ids=lambda way: way[0],
)
def test_real_models_match_the_cpu(host, paths, model, way):
    difference, loaded = works(host, paths[model], way[1])
    cudnn = {os.path.dirname(path) for path in loaded if "cudnn" in Path(path).name}
    print(f"{model}, {way[0]}: difference {difference:.1e}, cuDNN from {cudnn}")


@pytest.mark.parametrize(
    "order",
    [
        "import torch, ortboot; sess = ortboot.session(model)",
        "import ortboot; sess = ortboot.session(model); import torch",
        f"import ortboot, onnxruntime, torch; sess = {PLAIN}",
    ],
    ids=["torch first", "torch last", "hook, then torch"],
)
def test_beside_torch(host, order):
    if not importlib.util.find_spec("torch"):
        pytest.skip("torch is not installed")
    convolve = """
x, w = torch.rand(1, 8, 32, 32), torch.rand(8, 8, 3, 3)
assert torch.backends.cudnn.version()
assert torch.allclose(torch.conv2d(x.cuda(), w.cuda()).cpu(), torch.conv2d(x, w), rtol=1e-2)
"""
    works(host, CONV, order + convolve)


def test_bytes_external_data_and_what_is_left_behind(host):
    import onnx

    path = host.folder / "modèle 模型" / "model.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load(CONV), path, save_as_external_data=True)
    works(host, str(path), "import ortboot, pathlib; sess = ortboot.session(pathlib.Path(model))")
    works(
        host,
        CONV,
        f"""
import ortboot, threading
sess = ortboot.session(open(model, "rb").read(), device_id=0)
assert type(sess) is ortboot.InferenceSession and threading.active_count() == 1
search = lambda sess: sess.get_provider_options()[{CUDA!r}]["cudnn_conv_algo_search"]
assert search(sess) == "HEURISTIC" or int(ortboot.__version__.split(".")[1]) < 20
chosen = ortboot.session(model, provider_options=[dict(cudnn_conv_algo_search="DEFAULT")])
assert search(chosen) == "DEFAULT"
assert search(ortboot.InferenceSession(model, providers=[{CUDA!r}])) == "EXHAUSTIVE"
""",
    )


def test_cudnn_is_warmed_up_once_and_only_for_convolutions(host):
    counts = host.run(f"""
        import ortboot
        run, results, counts = ortboot.InferenceSession.run, [], []
        ortboot.InferenceSession.run = lambda *arguments: results.append(run(*arguments))
        for model in ({MATMUL!r}, {CONV!r}, {CONV!r}):
            ortboot.session(model)
            counts.append(len(results))
        answer(counts if int(ortboot.__version__.split(".")[1]) >= 20 else None)
    """)
    if counts is None:
        pytest.skip("this build is not warmed up")
    assert counts == [0, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "last_line"),
    [
        ("'absent.onnx'", "FileNotFoundError"),
        (repr(__file__), "InvalidProtobuf"),
        (
            f"{CONV!r}, provider_options=[dict(devic_id=0)]",
            f"ValueError: {CUDA} has no option 'devic_id'",
        ),
        (
            f"{CONV!r}, provider_options=[dict(gpu_mem_limit='2GB')]",
            "'gpu_mem_limit' of CUDAExecutionProvider cannot be '2GB'",
        ),
    ],
    ids=["missing", "not a model", "option name", "option value"],
)
def test_wrong_calls_get_their_own_error(host, arguments, last_line):
    done = host.start("-c", f"import ortboot; ortboot.session({arguments}, allow_cpu=True)")
    assert last_line in done.stderr.strip().splitlines()[-1]
    assert "Falling back" not in done.stdout


def test_a_model_with_no_node_on_the_gpu(host):
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> g(float[2, 2] x) => (float y) {y = Det(x)}'
    onnx.save(onnx.parser.parse_model(text), path := host.folder / "det.onnx")
    if not host.run("import onnxruntime as o; answer(hasattr(o, 'OrtEpAssignedNode'))"):
        pytest.skip("this build cannot tell where nodes go")
    assert codes(host.run(f"answer(refusal({str(path)!r}))")) == ["provider-inactive"]


def lazy_cudnn(libraries):
    if standins.name("cudart", 13) not in [library.name for library in libraries]:
        pytest.skip("this build links cuDNN")


@pytest.mark.parametrize("lost", ["cudnn", "cudnn_graph", "cudnn_heuristic"])
def test_without_cudnn_or_a_part_of_it(host, libraries_in_use, lost):
    lazy_cudnn(libraries_in_use)
    without(host, libraries_in_use, lost)
    (finding,) = host.refusal()
    assert finding["code"] == "library-missing" and "cuDNN" in finding["message"]
    assert standins.name(lost, 9) in finding["message"] and "nvidia-cudnn-cu13" in finding["fix"]
    assert codes(host.doctor()) == ["library-missing"]
    works(host, MATMUL, "import ortboot; sess = ortboot.session(model)")


@pytest.mark.parametrize("value", ["-1"] if standins.WINDOWS else ["-1", ""])
def test_no_visible_device(host, value):
    """On Windows an empty variable is none."""
    host.env["CUDA_VISIBLE_DEVICES"] = value
    assert codes(host.refusal()) == codes(host.doctor()) == ["no-device"]
    assert host.run("import ortboot; answer(ortboot.cuda_available())") is False


def test_a_bad_device(host):
    assert codes(host.refusal("device_id=99")) == ["bad-device"]


@pytest.mark.parametrize(("model", "limit"), [("ResNet-50", 2**20), ("conv", 1024), ("dense", 1)])
def test_too_low_a_memory_limit(host, paths, model, limit):
    path = {**paths, "conv": CONV, "dense": MATMUL}[model]
    (finding,) = host.run(
        f"answer(refusal({path!r}, provider_options=[dict(gpu_mem_limit={limit})]))"
    )
    assert finding["code"] == "out-of-memory" and f"gpu_mem_limit={limit}" in finding["message"]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        (f"sess = ortboot.session({CONV!r})", ["forked"]),
        ("assert ortboot.preload().ok and ortboot.cuda_available() and ortboot.diagnose().ok", []),
    ],
    ids=["after a session", "after the safe calls"],
)
def test_fork(host, parent, expected):
    child = f"if not os.fork():\n    answer(refusal({CONV!r}))\n    os._exit(0)\nos.wait()"
    assert codes(host.run(f"import ortboot; {parent}\n{child}")) == expected


@pytest.mark.parametrize("method", ["spawn", pytest.param("fork", marks=pytest.mark.linux)])
def test_pools_serve_results(host, method):
    program = f"""\
import functools, multiprocessing, numpy, ortboot, onnxruntime, inside
sess = functools.cache(lambda provider: ortboot.session({CONV!r}, providers=[provider]))
def serve(value, provider={CUDA!r}):
    feed = dict(input=numpy.full((1, 3, 32, 32), value, "f"))
    return float(sess(provider).run(None, feed)[0].max())
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(4) as pool:
        inside.answer([pool.map(serve, range(1, 17)), [serve(v, {CPU!r}) for v in range(1, 17)]])
"""
    actual, expected = host.answer(write(host.cwd / "pool.py", program))
    assert actual == pytest.approx(expected, rel=0.01)


def test_500_sessions_over_16_threads(host):
    program = f"""
        import gc, numpy, ortboot, onnxruntime
        from concurrent.futures import ThreadPoolExecutor
        model, feed = {CONV!r}, dict(input=numpy.ones((1, 3, 32, 32), "f"))
        def one(_):
            sess = MAKE
            assert sess.get_providers()[0] == {CUDA!r}
            assert numpy.isfinite(sess.run(None, feed)[0]).all()
        def megabytes(count):
            list(pool.map(one, range(count)))
            gc.collect()
            return resident_megabytes()
        with ThreadPoolExecutor(16) as pool:
            before = megabytes(64)
            answer(megabytes(500) - before)
    """
    same = PLAIN[:-1] + ", provider_options=[dict(cudnn_conv_algo_search='HEURISTIC')])"
    plain, ours = (
        host.run(program.replace("MAKE", make)) for make in (same, "ortboot.session(model)")
    )
    print(f"growth over 500 sessions: plain {plain:.0f} MB, ortboot {ours:.0f} MB")
    assert ours < plain + 32  # Either figure varies by about this much from run to run.


def test_auto_gives_cuda(host):
    works(host, CONV, "import ortboot; sess = ortboot.session(model, providers='auto')")
    (device, *_) = host.doctor()["devices"]
    assert device["memory"] > 2**30 and device["capability"] >= [5, 0]


def test_with_cudnn_switched_off(host, libraries_in_use):
    lazy_cudnn(libraries_in_use)
    assert codes(host.refusal("provider_options=[dict(enable_cudnn=0)]")) == ["cudnn-disabled"]


def test_an_ort_model_and_a_reduction_without_cudnn(host, libraries_in_use):
    lazy_cudnn(libraries_in_use)
    without(host, libraries_in_use, "cudnn")
    host.run(f"""
        import onnxruntime as o
        options = o.SessionOptions()
        options.optimized_model_filepath = "conv.ort"
        options.graph_optimization_level = o.GraphOptimizationLevel.ORT_ENABLE_BASIC
        o.InferenceSession({CONV!r}, options, providers=[{CPU!r}])
    """)
    assert codes(host.run("answer(refusal('conv.ort'))")) == ["library-missing"]
    for batch, axis, expected in ((3, 1, ["library-missing"]), (3, 2, []), ("n", 1, [])):
        node = f"y = ReduceMean<axes = [{axis}]>(x)"
        text = f"g(float[{batch}, 4, 5] x) => (float[?, ?, ?] y) {{{node}}}"
        assert codes(host.run(f"answer(refusal({parsed(host, text)!r}))")) == expected
    # The last one runs without cuDNN for as long as n is 1.
    assert host.warnings("ortboot.session('../parsed.onnx')")[0][0] == ["library-missing"]


def test_which_operators_open_a_library(host, libraries_in_use):
    """The catalog's lists, held against a trial with no cuDNN, cuFFT or NVRTC."""
    import operators

    from ortboot._locate import catalog

    lazy_cudnn(libraries_in_use)
    without(host, libraries_in_use, "cudnn|cufft|nvrtc")
    results = operators.trial([*operators.own_cases()], 4, host.python, host.environment())
    assert operators.wrong_verdicts(results) == ([], [])
    outcomes = collections.defaultdict(set)
    for name, result in results.items():
        if result.get("verdict") != "no node" and result["run"] not in ("crashed", "another fault"):
            outcomes[name.split()[0]].add(result["run"])

    def those(*runs):
        return {operator for operator, seen in outcomes.items() if seen == {*runs}}

    assert those("NVRTC") | those("NVRTC", "ran") == set()
    assert those("cuFFT") == catalog.ALWAYS_USED_BY["cufft"]
    assert those("cuDNN", "ran") <= catalog.CUDNN_SOMETIMES
    refused = {name.split()[0] for name, one in results.items() if one.get("verdict") == "refused"}
    assert catalog.ALWAYS_USED_BY["cudnn"] <= refused  # And none of them ran, as is held above.
    assert those("cuDNN") <= catalog.ALWAYS_USED_BY["cudnn"] | catalog.CUDNN_SOMETIMES


def test_a_borrowed_cudnn_without_its_cublaslt(host, libraries_in_use):
    lights = [library.name for library in libraries_in_use if "cublasLt" in library.name]
    if len(lights) < 2:
        pytest.skip("cuDNN is for the same CUDA as onnxruntime")
    assert [found for found, _ in host.warnings(f"ortboot.session({CONV!r})")] == [
        ["library-wrong-version"]
    ]
    assert host.doctor()["ok"]
    without(host, libraries_in_use, lights[-1])
    assert codes(host.refusal()) == ["library-wrong-version"]
    assert host.run(
        f"import ortboot, onnxruntime; model = {CONV!r}; answer({PLAIN}.get_providers())"
    ) == [CPU]


def cpu_wheel_on_top(host, libraries, same):
    version = host.run("import onnxruntime; answer(onnxruntime.__version__)")
    if int(version.split(".")[1]) < 23:
        pytest.skip("this release cannot be rescued")
    wanted = f"onnxruntime{'==' if same else '!='}{version}"
    done = host.start("-m", "pip", "download", "--no-deps", "-d", host.folder / "wheel", wanted)
    assert done.returncode == 0, done.stderr
    # On Windows a link cannot be replaced while any process has the file loaded.
    replaced = r"^onnxruntime(_providers_shared\.dll|_pybind11_state\.pyd|\.dll)$"
    site = without(host, libraries, replaced)
    with zipfile.ZipFile(next(host.folder.glob("wheel/*.whl"))) as wheel:
        for name in wheel.namelist():
            if not name.endswith("/"):
                write(site / name, wheel.read(name))


@pytest.mark.skipif(UNDER_WINE, reason="onnxruntime finds its devices by DXGI, which lists no GPU")
def test_a_rescued_session(host, libraries_in_use, paths):
    cpu_wheel_on_top(host, libraries_in_use, same=True)
    twice = """
import ortboot
ortboot.session(model)
options = ortboot.SessionOptions()
first, sess = (ortboot.session(model, options) for _ in range(2))
ortboot.verify(sess)
"""
    works(host, paths["PP-OCR"], twice)
    varying = f"ortboot.session({CONV!r}, varying_shapes=True)"
    assert "crashes on the rewritten model" in str(host.warnings(varying))
    made = (
        f"ortboot.session({CONV!r}); ortboot.session({CONV!r}, provider_options=[dict(use_tf32=0)])"
    )
    assert [found for found, _ in host.warnings(made)] == [["package-conflict"]]
    for options, text in (
        ("typo=1", "no option 'typo'"),
        ("gpu_mem_limit='2GB'", "cannot be '2GB'"),
    ):
        done = host.start(
            "-c", f"import ortboot; ortboot.session({CONV!r}, provider_options=[dict({options})])"
        )
        assert done.returncode == 1 and text in done.stderr.splitlines()[-1]
    assert codes(host.doctor()) == ["package-conflict"] and not host.doctor()["ok"]
    assert host.run(f"""
        import numpy, ortboot
        fast = ortboot.tune({MATMUL!r}, dict(input=numpy.ones((1, 64), "f")))
        answer([ortboot.cuda_available(), "rescued" in fast.tuning[0].reason])
    """) == [False, True]
    app = f"import onnxruntime; model = {CONV!r}; {PLAIN}"
    assert (
        "GpuUnavailableError"
        in host.cli("run", "--require-gpu", write(host.cwd / "app.py", app)).stderr
    )


def test_a_pair_of_different_releases_is_refused(host, libraries_in_use):
    cpu_wheel_on_top(host, libraries_in_use, same=False)
    assert codes(host.refusal()) == ["package-conflict"]
