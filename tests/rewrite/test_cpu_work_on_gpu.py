"""The rewrites that move work to the GPU, there: the CPU's integers, with TF32 on.

Each rewritten model is run alone, so that no original can answer in its place.
"""

import textwrap

import pytest
from machine import PROJECT

pytestmark = pytest.mark.gpu
START = """\
import drawn_cpu_work, numpy, onnx, ortboot
from ortboot._models import difference
from ortboot._rewrite import rewrite
from ortboot._session import graph
ortboot.set_default_logger_severity(3)

def on_cpu(model):
    return ortboot.session(model.SerializeToString(), providers=["CPUExecutionProvider"])

def on_gpu(model):
    "None if nothing in it is rewritten."
    if not rewrite(model, off_the_cpu=True):
        return None
    sess = ortboot.session(model.SerializeToString())
    left = {name.split()[0] for name in graph.cpu_nodes(sess) or ()}
    assert not left & {"MatMul", "QuantizeLinear", "ReduceMax", "Slice", "Pad", "STFT"}, left
    return sess
"""


def run(host, code):
    host.path.append(PROJECT / "tools")
    return host.run(START + textwrap.dedent(code))


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger", "STFT"])
def test_drawn_models(host, operator):
    code = f"""
    faults = {{}}
    for seed in range(100):
        drawn = drawn_cpu_work.draw({operator!r}, seed)
        try:
            ours, theirs = on_gpu(drawn.model), on_cpu(drawn.reference)
            for feed in drawn.feeds:
                assert drawn_cpu_work.agree(ours.run(None, feed), theirs.run(None, feed))
        except Exception as error:
            faults[seed] = [repr(error)[-300:], sorted(drawn.features)]
    answer(faults)
    """
    assert run(host, code) == {}


def test_sums_just_below_the_limit_of_float32_on_the_tensor_cores(host):
    """The drawn products are so small that cuBLAS may take another kernel for them."""
    code = """
    random = numpy.random.default_rng(0)
    text = '''g (float[n, 512] x) => (int32[] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        y = MatMulInteger(q, w, zero)
    }'''
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    weight = random.integers(120, 129, (512, 1024), "uint8")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    theirs, ours = on_cpu(model), on_gpu(model)
    casts = [node for node in model.graph.node if node.op_type == "Cast"]
    assert onnx.TensorProto.DOUBLE not in [node.attribute[0].i for node in casts]

    for rows in (1, 8, 400, 4096):
        feed = dict(x=1 - random.random((rows, 512), "float32") / 30)
        (expected,) = theirs.run(None, feed)
        assert expected.min() > 0.9 * 2**24
        assert numpy.array_equal(ours.run(None, feed)[0], expected), rows
    """
    run(host, code)


def test_onnxs_own_cases(host):
    """Their weights and lengths are inputs. One that gives a frame's length becomes a constant."""
    code = """
    import operators, re
    results = {}
    for name, data, feed in operators.onnx_cases():
        if not re.match("test_(.*convinteger|matmulinteger|stft|convtranspose)", name):
            continue
        model = onnx.load_from_string(data)
        model.ir_version = min(model.ir_version, 10)
        for value in [one for one in model.graph.input if one.name == "frame_length"]:
            model.graph.input.remove(value)
            array = feed.pop(value.name)
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        try:
            expected = on_cpu(model).run(None, feed)
        except Exception:
            continue  # This release does not run the case.
        if sess := on_gpu(model):
            results[name] = difference(sess.run(None, feed), expected)
    answer(results)
    """
    results = run(host, code)
    print(results)
    for operator in ("convinteger", "matmulinteger", "stft", "convtranspose"):
        these = [apart for name, apart in results.items() if operator in name]
        assert these and max(these) <= {"stft": 1e-5, "convtranspose": 1e-3}.get(operator, 0)
