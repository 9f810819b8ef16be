"""best_providers(), and what "auto" and allow_cpu say when they do not get the GPU."""

import re

import pytest
from machine import CONV, MATMUL, codes, write

import ortboot
from ortboot._process import state
from ortboot._session import runtime
from ortboot._session.auto import candidates
from ortboot._session.providers import COREML, CPU, CUDA, DIRECTML, OPENVINO, TENSORRT
from ortboot._session.request import Request

pytestmark = pytest.mark.linux
BEST = "import ortboot; answer(list(ortboot.best_providers().items()))"
AUTO = f"import ortboot; print(ortboot.session({CONV!r}, providers='auto').get_providers()[0])"


def test_a_subclass_takes_the_best_providers(machine):
    machine.onnxruntime(13).wheels(13).driver(gpus="86,89").pretend_cuda()
    best, active, loaded = machine.run(f"""
        import ortboot
        best = ortboot.best_providers(device_id=1)
        import onnxruntime
        class Theirs(onnxruntime.InferenceSession): ...
        sess = Theirs({CONV!r}, providers=list(best), provider_options=list(best.values()))
        answer([list(best.items()), sess.get_providers(), str(loaded())])
    """)
    assert best == [[CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "device_id": 1}], [CPU, {}]]
    assert active == [CUDA, CPU]
    # The model is not known, so all that one may open is loaded.
    assert "cudnn_ops" in loaded and "cufft" in loaded and "nvrtc" in loaded


def test_the_model_is_taken_to_need_cudnn(machine):
    machine.onnxruntime(13).wheels(13, without=["cudnn"]).driver().pretend_cuda()
    assert machine.run(f"answer(refusal({MATMUL!r}))") == []
    assert machine.run(BEST) == [[CPU, {}]]

    ((found, text),) = machine.warnings(f"ortboot.best_providers(); {AUTO}")
    assert found == ["library-missing"] and text.startswith("Running on the CPU.")


def test_a_provider_that_needs_a_rescue_is_left_out(machine):
    machine.onnxruntime().wheels().driver().cpu_wheel_on_top("1.26.0")
    ((found, _),) = machine.warnings(f"assert list(ortboot.best_providers()) == [{CPU!r}]")
    assert found == ["package-conflict"]


@pytest.mark.filterwarnings("error")
def test_each_call_gives_a_new_dict():
    ortboot.best_providers()[CPU]["use_arena"] = 0
    assert ortboot.best_providers() == {CPU: {}}
    with pytest.raises(ValueError, match="device_id must be a whole number"):
        ortboot.best_providers(device_id="first")


def test_cudas_cause_leads_the_warning(machine):
    machine.onnxruntime().wheels().driver(gpus="30")
    found = machine.warnings(f"""
        for first in {TENSORRT!r}, {COREML!r}:
            ortboot.session({CONV!r}, providers=[first, {CUDA!r}], allow_cpu=True)
    """)
    (with_tensorrt, _), (with_coreml, text) = found
    assert with_tensorrt[0] == "gpu-unsupported" and "library-missing" in with_tensorrt
    assert with_coreml == ["gpu-unsupported", "provider-inactive"]
    assert "CoreML" not in text.splitlines()[0] and len(text.splitlines()) <= 5


@pytest.mark.parametrize(
    ("set_up", "cause"),
    [
        (lambda machine: machine, "There is no NVIDIA driver.*\n.*do not require the GPU"),
        (lambda machine: machine.onnxruntime().wheels(), "There is no NVIDIA driver"),
        (lambda machine: machine.onnxruntime().driver(), "(?s:.*)nvidia-cublas"),
    ],
    ids=["CPU build", "no driver", "no libraries"],
)
def test_auto_may_not_end_on_the_cpu_under_require_gpu(machine, set_up, cause):
    program = write(set_up(machine).cwd / "app.py", AUTO)
    done = machine.cli("run", "--require-gpu", program)
    assert done.returncode == 1 and re.search(f"GpuUnavailableError: {cause}", done.stderr)


def test_auto_gets_the_gpu_under_require_gpu(machine):
    program = write(machine.onnxruntime().wheels().driver().pretend_cuda().cwd / "app.py", AUTO)
    done = machine.cli("run", "--require-gpu", program)
    assert (done.stdout.strip(), done.stderr) == (CUDA, "")


def test_no_onnxruntime_and_no_gpu(machine):
    write(machine.site / "onnxruntime.py", "raise ModuleNotFoundError('onnxruntime')")
    (finding,) = machine.refusal("providers='auto'")
    assert finding["code"] == "onnxruntime-missing" and "docker" not in str(finding).lower()
    assert re.search("pip install .*onnxruntime$", finding["fix"])

    (bundled,) = machine.refusal("providers='auto'", before="sys.frozen = True")
    assert bundled["code"] == "onnxruntime-missing" and "pip install" not in bundled["fix"]

    (finding,) = machine.driver().refusal("providers='auto'")
    assert "onnxruntime-gpu" in finding["fix"]


@pytest.mark.linux
@pytest.mark.parametrize(
    ("version", "imports", "requirement"),
    [
        ("1.18.1", True, '"onnxruntime>=1.19"'),
        ("1.18.1", False, '"onnxruntime>=1.19"'),
        ("1.26.0", False, "onnxruntime==1.26.0"),
    ],
)
def test_an_unusable_cpu_wheel_and_no_gpu(machine, version, imports, requirement):
    extension = machine.onnxruntime(version=version).built_for_numpy_1(imports)
    for path in machine.capi.glob("*providers_[ct]*"):
        path.unlink()
    next(machine.site.glob("onnxruntime_gpu-*")).rename(machine.folder / "gone")
    machine.package("onnxruntime", version, [extension])

    (finding,) = machine.refusal("providers='auto'")
    assert finding["code"] == "import-failed" and finding["fix"].endswith(requirement)
    (finding,) = machine.refusal("providers='auto'", before="import sys; sys.frozen = True")
    assert "rebuild this application" in finding["fix"]
    assert "onnxruntime-gpu" in machine.driver().refusal("providers='auto'")[0]["fix"]


@pytest.mark.parametrize(
    ("word", "name"),
    [
        ("cuda", CUDA),
        ("gpu", CUDA),
        ("CPU", CPU),
        ("trt", TENSORRT),
        ("directml", DIRECTML),
        ("openvnio", OPENVINO),
        ("CUDAExecutionProvder", CUDA),
    ],
)
def test_a_wrong_name_gets_the_real_one(word, name):
    with pytest.raises(ValueError, match=rf"providers=\['{name}'\]"):
        ortboot.session(MATMUL, providers=word)
    with pytest.raises(ValueError, match=f"Did you mean '{name}'"):
        ortboot.session(MATMUL, providers=[word])


def test_a_wheel_owns_what_its_record_lists(machine):
    """onnxruntime-qnn was a build, and is a plugin from its release 2 on."""
    machine.onnxruntime().wheels()
    module = write(machine.site / "onnxruntime_qnn/__init__.py", "")
    machine.package("onnxruntime-qnn", "2.0.0", [module])
    assert codes(machine.doctor("--static")) == []

    machine.package("onnxruntime-qnn", "2.0.0", machine.capi.glob("*pybind11_state*"))
    assert codes(machine.doctor("--static")) == ["package-conflict"]


def test_a_plugin_with_ep_name_and_library_path(machine):
    """The library is absent, so the proof is that onnxruntime itself looks for it."""
    source = "ep_name = lambda: 'MLXExecutionProvider'\nlibrary_path = lambda: '/absent/libmlx.so'"
    module = write(machine.site / "onnxruntime_ep_mlx/__init__.py", source)
    machine.package("onnxruntime-ep-mlx", "1", [module])
    (finding,) = machine.refusal("providers=['MLXExecutionProvider']")
    assert "ONNXRuntimeError" in finding["message"] and "/absent/libmlx.so" in finding["message"]


# The hardware for the rest is not at hand. They show only which options "auto" would pass.


def options_for(monkeypatch, provider, device_id=None):
    monkeypatch.setattr(runtime, "available_providers", lambda: [provider, CPU])
    request = Request(MATMUL, None, {CUDA: {}}, device=device_id)
    return [candidate.providers[provider] for candidate in candidates.of(request.led_by(provider))]


def test_coreml_gets_the_format_that_keeps_full_precision(monkeypatch):
    monkeypatch.setattr(runtime, "release", lambda: (1, 21))
    assert options_for(monkeypatch, COREML) == [{"ModelFormat": "MLProgram"}]
    monkeypatch.setattr(runtime, "release", lambda: (1, 20))
    assert options_for(monkeypatch, COREML) == [{}]


def test_directml_gets_device_0_only_if_that_is_named(monkeypatch):
    assert options_for(monkeypatch, DIRECTML, device_id=0) == [{"device_id": 0}]
    assert options_for(monkeypatch, DIRECTML) == [{}]


def test_openvino_gets_its_gpus_at_full_precision_and_then_its_cpu(monkeypatch):
    monkeypatch.setattr(candidates, "_openvino_gpus", lambda: ["GPU.0", "GPU.1"])
    first = {"device_type": "GPU.0", "precision": "FP32"}
    second = {"device_type": "GPU.1", "precision": "FP32"}
    *gpus, cpu = options_for(monkeypatch, OPENVINO)
    assert gpus == [first, second] and (cpu["device_type"], cpu["precision"]) == ("CPU", "FP32")
    assert options_for(monkeypatch, OPENVINO, device_id=1) == [second, cpu]

    monkeypatch.setattr(state, "require_gpu", True)
    assert options_for(monkeypatch, OPENVINO) == [first, second]
