"""A session on the GPU whose arithmetic stays on the CPU gets one warning, on every way in."""

import json

import pytest
from machine import CONV, codes, write

onnx = pytest.importorskip("onnx")
pytestmark = pytest.mark.linux

WEIGHTS = (
    "<int8[2, 2] k = {1, 2, 3, 4}, float[2, 2] w = {1, 2, 3, 4}, int64[2, 2] i = {1, 0, 0, 1}>"
)
QUANTISED = """
    q, scale, zero = DynamicQuantizeLinear(x)
    first = MatMulInteger(q, k, zero)
    second = MatMulInteger(q, k)
    sum = Add(first, second)
    y = Cast <to = 1> (sum)
"""
ON_SHAPES = "s = Shape(x) t = MatMul(s, i) r = Reshape(x, t) y = Gemm(r, w)"


def recurrent(operator, gates, inputs="", attributes=""):
    return f"""
        axes = Constant <value_ints = [1]> ()
        steps = Unsqueeze(x, axes)
        shape = Constant <value_ints = [1, {2 * gates}, 2]> ()
        r = ConstantOfShape(shape)
        size = Constant <value_ints = [1, 6]> ()
        p = ConstantOfShape(size)
        y = {operator} <hidden_size = 2 {attributes}> (steps, r, r {inputs})
    """


def save(machine, nodes):
    text = f"g (float[n, 2] x) => (float[] y) {WEIGHTS} {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    write(machine.cwd / "model.onnx", model.SerializeToString())


@pytest.fixture
def gpu(machine):
    return machine.onnxruntime().wheels().driver()


@pytest.mark.parametrize(
    "call",
    [
        "ortboot.session('model.onnx')",
        "ortboot.session('model.onnx', providers='auto')",
        "ortboot.patch(require_gpu=True); ortboot.InferenceSession('model.onnx')",
        "ortboot.verify(ortboot.InferenceSession('model.onnx', None, ['CUDAExecutionProvider']))",
        "ortboot.tune('model.onnx', varying_shapes=False)",
    ],
)
def test_each_way_in_warns_once(gpu, call):
    save(gpu.pretend_cuda(on_cpu=["MatMulInteger"]), QUANTISED)
    ((found, text),) = gpu.warnings(call)
    assert found == ["work-on-cpu"] and "'model.onnx'" in text
    assert "2 MatMulInteger" in text and "float version" in text and "ortboot.tune(" in text


def test_the_doctor_and_bench_lead_with_it(gpu):
    save(gpu.pretend_cuda(on_cpu=["MatMulInteger"]), QUANTISED)
    report = gpu.doctor("model.onnx")
    assert report["ok"] and codes(report)[0] == "work-on-cpu"
    assert "gets the GPU" not in " ".join(report["checks"])
    verdict = gpu.cli("doctor", "model.onnx").stdout.splitlines()[0]
    assert verdict.startswith("OK, but much of the model's work stays on the CPU")

    arguments = ["bench", "model.onnx", "--seconds", "0.01", "--batch", "1"]
    assert gpu.cli(*arguments).stdout.startswith("Much of the work of 'model.onnx' stays")
    assert codes(json.loads(gpu.cli(*arguments, "--json").stdout)["warnings"]) == ["work-on-cpu"]


def test_arithmetic_on_shapes_gets_no_warning(gpu):
    save(gpu.pretend_cuda(on_cpu=["Shape", "MatMul", "Gemm"]), ON_SHAPES.replace("Gemm", "Mul"))
    assert gpu.warnings("ortboot.session('model.onnx')") == []
    save(gpu, ON_SHAPES)
    ((_, text),) = gpu.warnings("ortboot.session('model.onnx')")
    assert "1 Gemm." in text and "MatMul" not in text


def test_a_session_on_the_cpu_gets_none(gpu):
    save(gpu.pretend_cuda(on_cpu=["MatMulInteger"]), QUANTISED)
    assert gpu.warnings("ortboot.session('model.onnx', providers=['CPUExecutionProvider'])") == []
    assert gpu.warnings(f"ortboot.session({CONV!r})") == []


@pytest.mark.parametrize(
    ("nodes", "named"),
    [
        (QUANTISED, "2 MatMulInteger"),
        (recurrent("GRU", 3), "1 GRU"),
        (recurrent("GRU", 3, attributes=", linear_before_reset = 1"), None),
        (recurrent("LSTM", 4, ', "", "", "", "", p'), "1 LSTM"),
        (recurrent("LSTM", 4), None),
        (ON_SHAPES, None),
    ],
)
def test_a_release_that_records_no_placement(gpu, nodes, named):
    save(gpu.pretend_cuda(), nodes)
    code = """
    del ortboot.InferenceSession.get_provider_graph_assignment_info
    del ortboot.InferenceSession.__base__.get_provider_graph_assignment_info
    ortboot.session("model.onnx")
    """
    found = gpu.warnings(code)
    assert [named in text for _, text in found] == [True] * bool(named)
