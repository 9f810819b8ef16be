"""A node on the CPU in a subgraph gets its value, however long the GPU takes to compute that."""

import pytest

pytestmark = pytest.mark.gpu


def test_after_long_work_on_the_gpu_and_from_eight_threads(host):
    """The threads share one stream, and with it cuDNN's and cuBLAS's handles."""
    code = """
import numpy, onnx, ortboot, subgraphs
from concurrent.futures import ThreadPoolExecutor
if not hasattr(ortboot.InferenceSession, "get_provider_graph_assignment_info"):
    answer(None)
    sys.exit()

layers = " ".join(f"p{n} = MatMul(a{n}, same) a{n + 1} = Conv(p{n}, one)" for n in range(8))
model = onnx.parser.parse_model(f'''
    <ir_version: 8, opset_import: ["": 17]>
    main (float[1, 1, 2048, 2048] a0, bool c) => (float[] y)
    <int64[2] starts = {{0, 0}}, int64[2] ends = {{2, 2}}, int64[2] axes = {{2, 3}},
     float[1, 1, 1, 1] one = {{1}}>
    {{ {layers} s = Slice(a8, starts, ends, axes) {subgraphs.either("u = Det(s)")} }}
''')
model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.eye(2048, dtype="f"), "same"))
sess = ortboot.session(model.SerializeToString())

def determinant(size):
    feed = dict(a0=size * numpy.eye(2048, dtype="f")[None, None], c=numpy.array(True))
    return sess.run(None, feed)[0].item()

with ThreadPoolExecutor(8) as pool:
    answer([*map(determinant, range(1, 9)), *pool.map(determinant, range(9, 65))])
"""
    determinants = host.run(code)
    if determinants is None:
        pytest.skip("this build cannot tell where nodes go")
    assert determinants == pytest.approx([size**2 for size in range(1, 65)], rel=1e-3)
