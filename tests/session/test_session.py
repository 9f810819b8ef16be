"""session() and verify(), as far as they go without a GPU."""

import copy
import dataclasses
import pickle
import warnings
from pathlib import Path

import numpy
import pytest
from machine import CONV, MATMUL, codes
from standins import WINDOWS

import ortboot
from ortboot._locate.catalog import ALWAYS_USED_BY
from ortboot._session import graph

pytestmark = pytest.mark.slow_under_wine
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FEED = {"input": numpy.linspace(0, 1, 64, dtype="float32")[None]}


@pytest.fixture
def expected():
    import onnxruntime

    return onnxruntime.InferenceSession(MATMUL, providers=[CPU]).run(None, FEED)[0]


def on_cpu(model, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        sess = ortboot.session(model, allow_cpu=True, **options)
    assert [(w.category, w.filename) for w in caught] == [(ortboot.OrtbootWarning, __file__)]
    return sess


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes])
def test_paths_and_bytes(tmp_path, expected, form):
    path = tmp_path / "modèle 模型.onnx"
    path.write_bytes(Path(MATMUL).read_bytes())
    sess = on_cpu(form(path))
    assert type(sess) is ortboot.InferenceSession and not sess._enable_fallback
    assert "_create_inference_session" not in vars(sess)
    numpy.testing.assert_allclose(sess.run(None, FEED)[0], expected)


@pytest.mark.linux
def test_external_data(tmp_path, expected):
    import onnx

    path = tmp_path / "model.onnx"
    onnx.save(onnx.load(MATMUL), path, save_as_external_data=True, location="weights")
    numpy.testing.assert_allclose(on_cpu(path).run(None, FEED)[0], expected)
    (tmp_path / "weights").unlink()
    with pytest.raises(Exception, match="weights") as raised:
        ortboot.session(path)
    assert not isinstance(raised.value, ortboot.OrtbootError)


@pytest.mark.parametrize("allow_cpu", [False, True])
def test_a_bad_model_is_never_a_gpu_problem(tmp_path, allow_cpu):
    (tmp_path / "notes.onnx").write_text("not a model")
    for model, kind, text in [
        (tmp_path / "absent.onnx", "FileNotFoundError", "absent.onnx"),
        (tmp_path, "IsADirectoryError", "folder"),
        (tmp_path / "notes.onnx", "InvalidProtobuf", "notes.onnx"),
        (b"not a model", "InvalidProtobuf", "(?i)protobuf"),
        (None, "TypeError", "path or bytes"),
    ]:
        with pytest.raises(Exception, match=text) as raised:
            ortboot.session(model, allow_cpu=allow_cpu)
        assert type(raised.value).__name__ == kind


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"providers": CUDA}, "must be a list"),
        ({"providers": ["cuda"]}, f"Did you mean '{CUDA}'"),
        ({"providers": [CUDA], "provider_options": [{}, {}]}, "one dict for each"),
        ({"providers": [(CUDA, 1)]}, "name, dict"),
        ({"providers": [(CUDA, {"device_id": 1})], "device_id": 0}, "contradicts"),
        ({"device_id": "first"}, "whole number"),
    ],
)
def test_wrong_calls(arguments, text):
    with pytest.raises(ValueError, match=text):
        ortboot.session(MATMUL, allow_cpu=True, **arguments)


def test_the_callers_arguments_are_left_alone():
    providers = [(CUDA, {"gpu_mem_limit": 2**30}), CPU]
    before = copy.deepcopy(providers)
    on_cpu(MATMUL, providers=providers, device_id=1)  # Device 0 would write nothing.
    assert providers == before


def test_asking_for_the_cpu_gets_it_and_its_placement_is_read():
    sess = ortboot.session(CONV, providers=[CPU])
    assert sess.get_providers() == [CPU]
    nodes = graph.cpu_nodes(sess)
    if int(ortboot.__version__.split(".")[1]) < 24:  # As on Python 3.10: these cannot tell.
        assert nodes is None
    else:
        assert any("Gemm" in node for node in nodes)


def test_verify_refuses_a_cpu_session():
    with pytest.raises(ortboot.GpuUnavailableError) as raised:
        ortboot.verify(ortboot.InferenceSession(MATMUL, providers=[CPU]))
    assert raised.value.findings[0].code == "cpu-build"


@pytest.mark.parametrize("load", [str, lambda path: Path(path).read_bytes()])
def test_operators_are_read_from_the_model_when_placement_is_unknown(load):
    found = [graph.operators_in(load(m)) & ALWAYS_USED_BY["cudnn"] for m in (CONV, MATMUL)]
    assert found == [{"Conv", "GlobalAveragePool"}, set()]


def test_errors_and_reports_pickle_and_are_frozen():
    with pytest.raises(ortboot.OrtbootError) as raised:
        ortboot.session(MATMUL)
    again = pickle.loads(pickle.dumps(raised.value))
    assert type(again) is ortboot.GpuUnavailableError
    assert (again.findings, str(again)) == (raised.value.findings, str(raised.value))
    assert all(finding.message in str(again) for finding in again.findings)
    assert str(pickle.loads(pickle.dumps(ortboot.OrtbootWarning("text")))) == "text"
    report = ortboot.preload()
    assert pickle.loads(pickle.dumps(report)) == report
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.ok = True


def test_a_provider_that_stays_inactive_is_refused_and_nothing_is_left_behind(machine):
    """All is in place, but this onnxruntime is a CPU build at heart, and falls back."""
    findings, threads, contexts = (
        machine.onnxruntime()
        .wheels()
        .driver()
        .run(f"""
        import threading
        findings = refusal({CONV!r})
        answer([findings, threading.active_count(), driver().standin_contexts()])
    """)
    )
    assert (codes(findings), threads, contexts) == (["provider-inactive"], 1, 0)


def test_cuda_is_set_starting_before_the_factory_is_imported(machine):
    """That import is the driver's head start, before the libraries take the loader's lock."""
    program = f"""
        import threading
        def watch(event, arguments):
            if event == "import" and arguments[0] == "ortboot._session.choice":
                for thread in set(threading.enumerate()) - {{threading.current_thread()}}:
                    thread.join()
                answer([driver().standin_contexts(), loaded()])
        sys.addaudithook(watch)
        refusal({CONV!r})
    """
    contexts, loaded = machine.onnxruntime().wheels().driver().run(program)
    assert contexts == 1 and not any("cublas" in path for path in loaded)


def test_cuda_does_not_start_for_a_missing_model(machine):
    assert (
        machine.onnxruntime()
        .wheels()
        .driver()
        .run("""
        import contextlib, ortboot
        ortboot.preload()
        with contextlib.suppress(FileNotFoundError):
            ortboot.session("absent.onnx")
        answer(driver().standin_started() == 0)
    """)
    )


def test_allow_cpu_warns_once_where_the_import_would_warn_too(machine):
    machine.onnxruntime().driver()
    code = f"import ortboot; ortboot.session({CONV!r}, allow_cpu=True); import onnxruntime"
    assert machine.start("-W", "always", "-c", code).stderr.count("OrtbootWarning") == 1


@pytest.mark.parametrize(
    ("init", "kernel", "available"),
    [("0", "right", True), ("0", "wrong", False), ("0", None, False), ("crash", "right", False)],
)
def test_cuda_available_needs_a_kernel_to_have_run(machine, init, kernel, available):
    machine.onnxruntime().wheels().driver(init=init)
    if kernel:
        machine.pretend_cuda(wrong=kernel == "wrong")
    done = machine.start("-c", "import ortboot; print(ortboot.cuda_available(), end='')")
    assert (done.stdout, done.stderr) == (str(available), "")


def test_the_installation_and_the_kernels_are_read_once(machine):
    machine.onnxruntime().wheels().driver().pretend_cuda()
    counts = machine.run(f"""
        import collections, ortboot, threading
        calls, counts = collections.Counter(), []
        def count(frame, event, _):
            if event == "call":
                calls[frame.f_globals["__name__"], frame.f_code.co_name] += 1
        sys.setprofile(count), threading.setprofile(count)
        for _ in range(2):
            ortboot.session({CONV!r})
            counts.append([
                calls["ortboot._locate.installation", "read_installation"],
                calls["ortboot._locate.locator", "locate"],
                calls["ortboot._gpu.kernels", "_up_to_a_match"],
            ])
        answer(counts)
    """)
    assert counts == [[1, 1, 2], [1, 1, 2]]  # The provider's kernels, and cuDNN's.


def test_a_later_session_sees_a_library_that_was_installed_since(machine):
    machine.onnxruntime(13).wheels(13, without=["cudnn"]).driver().pretend_cuda()
    cudnn = machine.toolkit("later", 13, ["cudnn"])
    before, after = machine.run(f"""
        assert refusal({MATMUL!r}) == []
        before = refusal({CONV!r})
        os.environ["ORTBOOT_PATH"] = {str(cudnn)!r}
        answer([before, refusal({CONV!r})])
    """)
    assert (codes(before), after) == (["library-missing"], [])


def test_a_cpu_session_has_the_guards_of_the_import(machine):
    machine.onnxruntime(13).wheels(13, without=["cudnn"]).driver()
    call = f"import ortboot; ortboot.session({CONV!r}, providers=[{CPU!r}]); answer(loaded())"
    assert machine.run(call) == []
    machine.wheels(13).add("tensorrt10", machine.site / "tensorrt_libs")
    assert machine.run(call) == machine.run("import ortboot, onnxruntime; answer(loaded())") != []


def test_a_gpu_that_is_hidden_after_the_import(machine):
    machine.onnxruntime(version="1.22.0").wheels().driver()
    hide = "import ortboot, onnxruntime; os.environ['CUDA_VISIBLE_DEVICES'] = '-1'"
    if WINDOWS:  # The stand-in reads the environment of another C runtime.
        hide += "; ctypes.cdll.msvcrt._putenv(b'CUDA_VISIBLE_DEVICES=-1')"
    assert codes(machine.refusal(before=hide)) == ["no-device"]
    assert codes(machine.preload(hide, force=False)) == ["no-device"]


def test_a_session_with_no_node_on_the_gpu_is_refused(machine):
    if not hasattr(ortboot.InferenceSession, "get_provider_graph_assignment_info"):
        pytest.skip("this onnxruntime does not record where its nodes go")
    (finding,) = machine.onnxruntime().wheels().driver().pretend_cuda(takes_nodes=False).refusal()
    assert finding["code"] == "provider-inactive" and "took none" in finding["message"]


@pytest.mark.parametrize(
    ("version", "options", "search"),
    [
        ("1.26.0", {}, "HEURISTIC"),
        ("1.26.0", {"cudnn_conv_algo_search": "EXHAUSTIVE"}, "EXHAUSTIVE"),
        ("1.19.2", {}, None),
    ],
)
def test_the_search_is_heuristic_unless_the_caller_chooses(machine, version, options, search):
    machine.onnxruntime(version=version).wheels().driver().pretend_cuda()
    call = f"ortboot.session({CONV!r}, providers=[({CUDA!r}, {options})])"
    asked = machine.run(f"import ortboot; answer({call}.asked[{CUDA!r}])")
    assert asked.get("cudnn_conv_algo_search") == search


def test_a_refused_session_is_freed_at_once(machine):
    machine.onnxruntime().wheels().driver()
    assert (
        machine.run(f"""
        import gc, ortboot
        gc.disable()
        assert refusal({CONV!r})
        answer(sum(isinstance(one, ortboot.InferenceSession) for one in gc.get_objects()))
    """)
        == 0
    )


@pytest.mark.parametrize(("gpus", "code"), [("86", "provider-inactive"), ("", "no-device")])
def test_verify_of_a_cpu_session_does_not_start_cuda(machine, gpus, code):
    machine.onnxruntime().wheels().driver()
    if not gpus:
        machine.env["CUDA_VISIBLE_DEVICES"] = "-1"
    assert machine.run(f"""
        import ortboot
        try:
            ortboot.verify(ortboot.InferenceSession({MATMUL!r}, providers=[{CPU!r}]))
        except ortboot.GpuUnavailableError as error:
            answer([error.findings[0].code, driver().standin_started()])
    """) == [code, 0]
