"""Real libraries under patch(require_gpu=True), and the weighing of work, on a real GPU."""

import importlib.util

import pytest
from machine import PROJECT, SUPPORT
from on_gpu import UNDER_WINE

pytestmark = pytest.mark.gpu
CLIENTS = {
    "fastembed_as_it_comes": "fastembed",
    "rembg": "rembg",
    "rapidocr": "rapidocr",
    "kokoro": "kokoro_onnx",
    "fastapi": "fastapi",
}


@pytest.fixture
def host(host):
    host.path.append(PROJECT / "tools")
    return host


@pytest.mark.parametrize("name", CLIENTS)
def test_a_library_runs_on_the_gpu_or_raises_the_cause(host, name):
    if not importlib.util.find_spec(CLIENTS[name]):
        pytest.skip(f"{CLIENTS[name]} is not installed")
    if name == "kokoro" and UNDER_WINE:
        pytest.skip("on a processor with AMX, plain onnxruntime's int8 kernels crash under Wine")
    command = [SUPPORT / "clients.py", name, "patch"]
    outcome = host.answer(*command)
    assert outcome["providers"] == ["CUDAExecutionProvider"] and any(outcome["result"])

    host.env["CUDA_VISIBLE_DEVICES"] = "-1"
    done = host.start(*command)
    assert done.returncode == 1 and "GpuUnavailableError: No GPU is visible" in done.stderr


@pytest.mark.parametrize(
    ("model", "operator"), [("minilm_in_int8", "MatMulInteger"), ("kokoro_in_int8", "ConvInteger")]
)
def test_a_quantised_model_gets_the_warning(host, model, operator):
    ((found, text),) = host.warnings(f"import models; ortboot.session(models.{model}())")
    print(text)
    assert found == ["work-on-cpu"] and operator in text


def test_models_whose_arithmetic_is_on_the_gpu_get_none(host):
    code = """
    import models
    paths = [*map(models.pp_ocr, ("det", "rec", "cls")), models.piper()]
    makers = [models.resnet50, models.mobilenet_v3, models.densenet121]
    makers += [models.small_bert, models.lstm]
    paths += [models.built(make, ".") for make in makers]
    paths.append(models.in_half_precision(models.built(models.small_bert, ".")))
    assert len([ortboot.session(path) for path in paths]) == 10
    """
    assert host.warnings(code) == []
