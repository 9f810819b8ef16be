"""Which sessions get CUDA's default stream. They only claim to be on CUDA, but for two nodes."""

import onnxruntime
import pytest

onnx = pytest.importorskip("onnx")

import subgraphs  # noqa: E402

pytestmark = [
    pytest.mark.linux,
    pytest.mark.skipif(
        not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"),
        reason="this release cannot tell where nodes go",
    ),
]
CUDA = "CUDAExecutionProvider"
RACY = subgraphs.RACY["a value from outside"]


@pytest.fixture
def gpu(machine):
    return machine.onnxruntime().wheels().driver().pretend_cuda(on_cpu=("Det", "Celu"))


def stream(gpu, model, code):
    (gpu.cwd / "model.onnx").write_bytes(model)
    code = f"import ortboot\n{code}\nanswer(sess.asked[{CUDA!r}].get('user_compute_stream'))"
    return gpu.run(code)


@pytest.mark.parametrize(
    "code",
    [
        "sess = ortboot.session('model.onnx')",
        "sess = ortboot.session(open('model.onnx', 'rb').read(), providers='auto')",
        "sess = ortboot.session('model.onnx', provider_options=[{'user_compute_stream': '0'}])",
        "sess = ortboot.tune('model.onnx').session",
        "ortboot.patch(require_gpu=True); sess = ortboot.InferenceSession('model.onnx')",
    ],
)
def test_each_way_to_a_session_of_a_model_that_races(gpu, code):
    assert stream(gpu, subgraphs.model(RACY), code) == "1"


def test_the_callers_own_stream_stays(gpu):
    code = "sess = ortboot.session('model.onnx', provider_options=[{'user_compute_stream': '64'}])"
    assert stream(gpu, subgraphs.model(RACY), code) == "64"


@pytest.mark.parametrize("name", ["", "Größe"])
def test_a_node_that_reads_a_value_of_the_cpus_is_no_cause_whatever_its_name(gpu, name):
    model = onnx.load_from_string(subgraphs.model(subgraphs.SOUND["a value of the CPU's"]))
    (determinant,) = [node for node in model.graph.node if node.op_type == "Det"]
    determinant.name = name
    assert stream(gpu, model.SerializeToString(), "sess = ortboot.session('model.onnx')") is None
