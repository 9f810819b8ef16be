"""The warning about work on the CPU, where the real CUDA provider has refused a node."""

import hollow_cuda
import pytest

pytestmark = [pytest.mark.wheels, pytest.mark.linux]

PROGRAM = """
import json, warnings
import numpy, onnx, ortboot

def warned(dtype, element_type, pads):
    nodes = f"y = ConvTranspose <pads = {pads}> (x, w)"
    text = f"g ({element_type}[n, 2, 8] x) => ({element_type}[] y) {{ s = Neg(x) {nodes} }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(numpy.ones((2, 2, 3), dtype), "w"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ortboot.session(model.SerializeToString())
    return [str(one.message) for one in caught if "on the CPU" in str(one.message)]

types = [("float32", "float"), ("float16", "float16")]
print(json.dumps([[warned(*names, pads) for pads in ([0, 1], [1, 1])] for names in types]))
"""


def test_also_in_float16_of_which_onnxruntime_keeps_no_record(env):
    in_float32, in_float16 = hollow_cuda.answer(env, PROGRAM)
    (lopsided,), even = in_float16
    assert "1 ConvTranspose" in lopsided and "`pads`" in lopsided and even == []
    assert in_float32 == in_float16
