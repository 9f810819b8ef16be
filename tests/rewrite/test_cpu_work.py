"""The rewrites that move work from the CPU to the GPU, each against its original, on the CPU."""

import collections
import os

import numpy
import onnxruntime
import pytest
from cpu_session import LEVELS, load

onnx = pytest.importorskip("onnx")

import drawn_cpu_work  # noqa: E402
from onnx import numpy_helper  # noqa: E402

from ortboot import _models  # noqa: E402
from ortboot._rewrite import graphs, quantised, rewrite  # noqa: E402

pytestmark = pytest.mark.linux

SEEDS = range(int(os.environ.get("ORTBOOT_TEST_SEEDS", 100)))
ON_CPU = {"DynamicQuantizeLinear", *drawn_cpu_work.OPERATORS}


def rewritten(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy, rewrite(copy, off_the_cpu=True)


def operators(model):
    return collections.Counter(node.op_type for node in graphs.at_any_depth(model.graph.node))


def is_in_float64(model):
    casts = [node for node in model.graph.node if node.op_type == "Cast"]
    return any(graphs.attributes(node)["to"] == onnx.TensorProto.DOUBLE for node in casts)


def parse(text, opset=17, **arrays):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    for name, array in arrays.items():
        model.graph.initializer.append(numpy_helper.from_array(numpy.asarray(array), name))
    return model


def differing_feeds(drawn, model):
    original = load(drawn.reference, LEVELS.ORT_DISABLE_ALL)
    sessions = [load(model, level) for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL)]
    return [
        index
        for index, feed in enumerate(drawn.feeds)
        for sess in sessions
        if not drawn_cpu_work.agree(sess.run(None, feed), original.run(None, feed))
    ]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_a_quantised_product_has_the_same_integers(operator, seed):
    drawn = drawn_cpu_work.draw(operator, seed)
    model, replaced = rewritten(drawn.model)
    assert replaced == {operator: 1} and not ON_CPU & operators(model).keys()
    assert "FusedConv" not in operators(model) and "Conv" not in operators(model)
    assert differing_feeds(drawn, model) == [], drawn.features


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_the_seeds_have_sums_that_float32_would_round(operator, monkeypatch):
    monkeypatch.setattr(quantised, "_LARGEST_EXACT", 2**31)
    drawings = (drawn_cpu_work.draw(operator, seed) for seed in range(100))
    assert any(differing_feeds(drawn, rewritten(drawn.model)[0]) for drawn in drawings)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_stft_is_within_the_rounding_of_float32(seed):
    drawn = drawn_cpu_work.draw("STFT", seed)
    model, replaced = rewritten(drawn.model)
    assert replaced == {"STFT": 1}
    assert differing_feeds(drawn, model) == [], drawn.features


def test_a_phase_of_pi_has_the_sign_that_the_original_gives_it():
    """The first bin's imaginary part is all rounding. Kokoro takes its sign, with this frame."""
    original = parse(STFT, step=5, window=numpy.hanning(21)[:20].astype("float32"))
    feed = {"x": numpy.sin(numpy.arange(5000, dtype="float32") / 30).reshape(1, -1, 1)}
    ours, theirs = (load(model).run(None, feed)[0] for model in (rewritten(original)[0], original))
    assert numpy.mean((ours[:, :, 0, 1] > 0) == (theirs[:, :, 0, 1] > 0)) > 0.95


def test_the_seeds_draw_every_kind_of_model():
    features = set()
    for operator in drawn_cpu_work.OPERATORS:
        features.update(*(drawn_cpu_work.draw(operator, seed).features for seed in range(100)))
    assert features >= {
        *("positive", "negative", "zeros", "ties", "level", "tiny", "signed", "large", "computed"),
        *("Constant", "int32", "Cast", "by column", "two activations", "groups", "pointwise"),
        *("rank 1", "rank 2", "rank 3", "rank unknown", "pads", "SAME_UPPER", "SAME_LOWER"),
        *("float64", "two axes", "step as input", "window as input", "length", "both sides"),
    }


QUANTISE = "q, scale, zero = DynamicQuantizeLinear(x)"
MATMUL = f"(float[n, k] x) => (int32[] y) {{ {QUANTISE} y = MatMulInteger(q, w, zero) }}"
CONV = f"(float[n, c, t] x) => (int32[] y) {{ {QUANTISE} y = ConvInteger <%s> (q, w, zero) }}"
STFT = "(float[n, t, c] x) => (float[] y) { y = STFT(x, step, window) }"
MODELS = {
    "MatMulInteger": parse(MATMUL, w=numpy.ones((8, 2), "uint8")),
    "ConvInteger": parse(CONV % "group = 2", w=numpy.ones((2, 2, 3), "uint8")),
    "STFT": parse(STFT, step=2, window=numpy.ones(4, "float32")),
}
SHAPES = {"MatMulInteger": (2, 8), "ConvInteger": (2, 4, 9), "STFT": (2, 9, 1)}


@pytest.mark.parametrize(("rows", "is_wide"), [(259, False), (260, True)])
def test_float64_only_where_the_weights_could_make_a_sum_inexact(rows, is_wide):
    """255 times 259 times 254 is just below 2^24. Terms of the other sign take nothing from it."""
    column = numpy.array([255] * rows + [0] * 1000, "uint8")[:, None]
    text = MATMUL.replace("zero) }", "zero, one) }")
    model, _ = rewritten(parse(text, w=column, one=numpy.uint8(1)))
    assert is_in_float64(model) == is_wide


@pytest.mark.parametrize("how", ["overridable", "external"])
def test_a_weight_that_may_be_replaced_counts_as_the_largest(how):
    model = parse(MATMUL, w=numpy.zeros((300, 2), "uint8"))
    assert not is_in_float64(rewritten(model)[0])
    if how == "external":
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights")
    else:
        info = onnx.helper.make_tensor_value_info("w", onnx.TensorProto.UINT8, [300, 2])
        model.graph.input.append(info)
    assert is_in_float64(rewritten(model)[0])


@pytest.mark.parametrize("operator", ["MatMulInteger", "ConvInteger"])
def test_integers_that_the_caller_gives(operator):
    text = f"(uint8[n, 4, 4] x, uint8 zero) => (int32[] y) {{ y = {operator}(x, w, zero) }}"
    random = numpy.random.default_rng(0)
    original = parse(text, opset=10, w=random.integers(0, 256, (2, 4, 3), "uint8"))
    feed = {"x": random.integers(0, 256, (2, 4, 4), "uint8"), "zero": numpy.array(99, "uint8")}
    model, replaced = rewritten(original)
    assert replaced == {operator: 1}
    assert numpy.array_equal(load(model).run(None, feed), load(original).run(None, feed))


@pytest.mark.parametrize("value", [numpy.nan, numpy.inf, -numpy.inf])
@pytest.mark.parametrize("operator", MODELS)
def test_an_input_that_is_not_finite_fails_the_run(operator, value):
    sess = load(rewritten(MODELS[operator])[0])
    x = numpy.ones(SHAPES[operator], "float32")
    sess.run(None, {"x": x})
    x.flat[5] = value
    with pytest.raises(Exception, match=_models.GUARDS_CLAIM):
        sess.run(None, {"x": x})


@pytest.mark.parametrize(
    ("operator", "shape"),
    [
        ("ConvInteger", (1, 4, 2)),
        ("ConvInteger", (1, 8, 9)),
        ("STFT", (1, 3, 1)),
        ("STFT", (1, 9, 2)),
    ],
    ids=["shorter than the kernel", "other channels", "shorter than a frame", "complex"],
)
def test_what_only_the_original_can_answer_fails_the_run(operator, shape):
    sess = load(rewritten(MODELS[operator])[0])
    with pytest.raises(Exception, match="Reshape"):
        sess.run(None, {"x": numpy.ones(shape, "float32")})


@pytest.mark.parametrize(
    "model",
    [
        parse("(int8[n, 2] x) => (y) { y = MatMulInteger(x, w) }", w=numpy.ones((2, 2), "int8")),
        parse(CONV % 'auto_pad = "SAME_UPPER", strides = [2]', w=numpy.ones((2, 2, 3), "uint8")),
        parse(STFT.replace("c]", "2]"), step=2, window=numpy.ones(4, "float32")),
        parse(STFT, step=2, window=numpy.ones(4096, "float32")),
        parse(STFT.replace("] x", "] x, float[w] window"), step=2),
    ],
    ids=["CUDA has it", "padding by size", "complex", "a long frame", "a free frame"],
)
def test_what_is_not_covered(model):
    assert rewritten(model)[1] == {}


@pytest.mark.parametrize("operator", MODELS)
def test_none_of_it_is_for_varying_shapes_alone(operator):
    copy = onnx.ModelProto()
    copy.CopyFrom(MODELS[operator])
    assert rewrite(copy) == {}


def test_a_quantised_product_in_a_subgraph():
    branch = "g () => (int32[] p) { p = MatMulInteger(q, w, zero) }"
    text = f"""(float[n, 8] x, bool c) => (int32[] y) {{
        {QUANTISE}
        y = If(c) <then_branch = {branch}, else_branch = {branch}>
    }}"""
    original = parse(text, w=numpy.arange(16, dtype="uint8").reshape(8, 2))
    model, replaced = rewritten(original)
    feed = {"x": numpy.linspace(-1, 3, 16, dtype="f").reshape(2, 8), "c": numpy.array(True)}
    assert replaced == {"MatMulInteger": 2}
    assert numpy.array_equal(load(model).run(None, feed), load(original).run(None, feed))


@pytest.mark.parametrize("operator", MODELS)
def test_onnxruntime_computes_the_matrix_once(operator, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(rewritten(MODELS[operator])[0].SerializeToString(), options)
    graph = onnx.load(options.optimized_model_filepath).graph
    (product,) = (node for node in graph.node if node.op_type == "MatMul")
    assert graphs.initializers(graph) & set(product.input)
    assert not ON_CPU & {node.op_type for node in graph.node}
