"""Where the real CUDA provider puts the rewritten model's nodes, with no GPU below it."""

import json

import hollow_cuda
import pytest
from machine import PROJECT

pytestmark = [pytest.mark.wheels, pytest.mark.linux]

PROGRAM = """
import collections, json, sys
import numpy, onnx, onnxruntime
sys.path.append(sys.argv[1])
import drawn_cpu_work
from ortboot._rewrite import rewrite

def copies(model):
    "Between the GPU and the host, in the rewritten model."
    assert rewrite(model, off_the_cpu=True)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "optimised.onnx"
    cuda = ["CUDAExecutionProvider"]
    sess = onnxruntime.InferenceSession(model.SerializeToString(), options, cuda)
    assert sess.get_providers()[0] == cuda[0]
    return sum("Memcpy" in node.op_type for node in onnx.load("optimised.onnx").graph.node)

def convolutions(opset):
    layers = "p = Conv(x, b) q = Conv(p, a) r = Gelu(q) s = ConvTranspose(r, a) y = Conv(s, b)"
    text = f'g (float[n, 2, h, w] x) => (float[] y) {{ {layers} }}'
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')
    for name, size in dict(a=3, b=1).items():
        array = numpy.ones((2, 2, size, size), "float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model

found = {f"opset {opset}": copies(convolutions(opset)) for opset in range(20, int(sys.argv[2]) + 1)}
for operator in drawn_cpu_work.OPERATORS:
    found[operator] = max(copies(drawn_cpu_work.draw(operator, seed).model) for seed in range(30))
print(json.dumps(found))
"""


@pytest.mark.parametrize(("release", "newest_opset"), [("1.23.2", 23), ("1.26.0", 24)])
def test_only_the_guards_three_flags_go_between_the_gpu_and_the_host(env, release, newest_opset):
    env.create(f"onnxruntime-gpu=={release}", "onnx")
    provider = env.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    libraries = hollow_cuda.build(provider, env.folder / "hollow")
    variables = {"LD_LIBRARY_PATH": str(libraries), "ORTBOOT_DISABLE": "1"}
    done = env.run("-c", PROGRAM, PROJECT / "tools", newest_opset, variables=variables)
    assert done.returncode == 0, done.stderr
    copies = json.loads(done.stdout.splitlines()[-1])
    assert copies.pop("STFT") <= 4  # One is for a step that is an input.
    assert max(copies.values()) <= 3, copies
