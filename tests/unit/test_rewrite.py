"""The rewrite for varying shapes, called directly. FusedConv runs on the CPU too."""

import collections
import os

import numpy
import onnxruntime
import pytest

onnx = pytest.importorskip("onnx")

import drawn_models  # noqa: E402
import models  # noqa: E402
from onnx import numpy_helper  # noqa: E402

from ortboot import _models  # noqa: E402
from ortboot._rewrite import graphs, nan, rewrite  # noqa: E402

pytestmark = pytest.mark.linux

SEEDS = range(int(os.environ.get("ORTBOOT_TEST_SEEDS", 300)))
TOLERANCES = {"float32": 1e-5, "float16": 5e-3}
LEVELS = onnxruntime.GraphOptimizationLevel


def load(model, level=LEVELS.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def rewritten(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy, rewrite(copy)


def operators(model):
    nodes = [node for graph in graphs.walk(model.graph) for node in graph.node]
    return collections.Counter(node.op_type for node in nodes)


def is_known(size):
    return size is not None and not str(size).startswith("unk__")


def interface(sess, like):
    """An output's size that onnxruntime could not infer for the original, it may infer now."""
    outputs = []
    for one, other in zip(sess.get_outputs(), like.get_outputs(), strict=True):
        sizes = zip(one.shape, other.shape, strict=True)
        outputs.append((one.name, one.type, [size for size, known in sizes if is_known(known)]))
    lists = sess.get_inputs(), sess.get_overridable_initializers()
    inputs = [[(one.name, one.type, one.shape) for one in values] for values in lists]
    return inputs, outputs, sess.get_modelmeta().custom_metadata_map


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rewritten_model_equals_its_original(seed):
    drawn = drawn_models.draw(seed)
    model, count = rewritten(drawn.model)

    left = operators(model)
    assert (count, left["FusedConv"], left["Split"]) == (drawn.replaced, drawn.fused, drawn.doubled)
    assert (left["Conv"], left["ConvTranspose"]) == (0, drawn.kept)

    original = load(drawn.model, LEVELS.ORT_DISABLE_ALL)
    for level in (LEVELS.ORT_DISABLE_ALL, LEVELS.ORT_ENABLE_ALL):
        sess = load(model, level)
        usual = load(drawn.model, level)
        assert interface(sess, usual) == interface(usual, usual)
        for feed in drawn.feeds:
            apart = _models.difference(sess.run(None, feed), original.run(None, feed))
            assert apart < TOLERANCES[feed["x"].dtype.name], drawn.features


def test_the_seeds_draw_every_kind_of_model():
    features = set().union(*(drawn_models.draw(seed).features for seed in range(300)))
    assert features >= {
        *(f"opset {version}" for version in range(7, 22)),
        *("rank 1", "rank 2", "rank 3", "float16", "IR 3", "unsorted", "groups", "dilations"),
        *("pads", "SAME_UPPER", "SAME_LOWER", "VALID", "bias", "pointwise", "tiling", "transposed"),
        *("shared weight", "computed", "overridable", "input", "Constant", "If", "Loop"),
        *("function", "default attribute", "BatchNormalization", "read twice", "inner output"),
    }


def parse(text, opset=17, dtype="float32", **shapes):
    """A model from a graph in ONNX's text form, with a random initializer for each shape."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> g {text}')
    random = numpy.random.default_rng(0)
    for name, shape in shapes.items():
        array = random.standard_normal(shape).astype(dtype)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


IMAGE = "(float[n, 2, h, w] x) => (float[n, c, i, j] y)"
SHAPES = {"a": (2, 2, 3, 3), "b": (2, 2, 1, 1), "t": (2, 2, 2, 2)}
ALL_KINDS = IMAGE + "{ p = Conv(x, b) q = Conv(p, a) y = ConvTranspose <strides = [2, 2]> (q, t) }"


def image(batch=1, seed=0):
    return numpy.random.default_rng(seed).standard_normal((batch, 2, 6, 7), "float32")


@pytest.mark.parametrize("opset", [11, 17])
def test_an_empty_batch(opset):
    model, count = rewritten(parse(ALL_KINDS, opset, **SHAPES))
    assert count == 3 and load(model).run(None, {"x": image(0)})[0].shape == (0, 2, 8, 10)


@pytest.mark.parametrize(
    "node",
    [
        'Resize <axes = [2, 3]> (p, "", scales)',
        'Resize <mode = "cubic"> (p, "", "", sizes)',
        'Pad (p, pads, "", axes)',
    ],
)
def test_nodes_that_onnxruntime_gets_wrong_between_transposes(node):
    text = f"""{{
        scales = Constant <value = float[2] {{2, 3}}> ()
        sizes = Constant <value = int64[4] {{1, 2, 3, 4}}> ()
        pads = Constant <value = int64[4] {{1, 2, 1, 2}}> ()
        axes = Constant <value = int64[2] {{2, 3}}> ()
        p = Conv(x, b)
        q = {node}
        y = Conv(q, b)
    }}"""
    original = parse(IMAGE + text, opset=18, **SHAPES)
    feed = {"x": image()}
    outputs = load(rewritten(original)[0]).run(None, feed)
    assert _models.difference(outputs, load(original).run(None, feed)) < 1e-6


@pytest.mark.parametrize("seed", range(100))
def test_sizes_that_are_stale(seed):
    """The model was exported at one size, and its inputs were made free later."""
    drawn = drawn_models.draw(seed)
    graphs.sort(drawn.model.graph)
    stale = onnx.ModelProto()
    stale.CopyFrom(drawn.model)
    (x,) = (value for value in stale.graph.input if value.name == "x")
    for dimension, size in zip(
        x.type.tensor_type.shape.dim, drawn.feeds[0]["x"].shape, strict=True
    ):
        dimension.dim_value = size
    stale = onnx.shape_inference.infer_shapes(stale)
    del stale.graph.input[:]
    stale.graph.input.extend(drawn.model.graph.input)

    for tensor in stale.graph.initializer:  # As the quantiser declares them.
        info = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        stale.graph.value_info.append(info)

    model, count = rewritten(stale)
    assert count == drawn.replaced
    sess = load(model)
    usual = load(stale)
    assert interface(sess, usual) == interface(usual, usual)
    feed = drawn.feeds[1]
    expected = load(drawn.model, LEVELS.ORT_DISABLE_ALL).run(None, feed)
    assert _models.difference(sess.run(None, feed), expected) < TOLERANCES[feed["x"].dtype.name]


@pytest.mark.parametrize("declared", ["[1, 2, 6, 7]", "[n, 2, h, w]", "[]"])
@pytest.mark.parametrize("node", ["Relu(x)", "Conv(x, b)", "Conv <pads = [1, 1, 1, 1]> (x, a)"])
def test_a_loop_that_does_not_run(node, declared):
    """Its output is empty, and has the sizes that its body declares."""
    text = f"""(float[n, 2, h, w] x, int64 count) => (float[] y, float[] all) {{
        y = Conv(x, b)
        all = Loop(count, "") <body = body (int64 i, bool go) => (bool on, float{declared} one) {{
            on = Identity(go)
            one = {node}
        }}>
    }}"""
    original = parse(text, **SHAPES)
    feed = {"x": image(), "count": numpy.array(0)}
    outputs = load(rewritten(original)[0]).run(["all"], feed)
    assert outputs[0].shape == load(original).run(["all"], feed)[0].shape


@pytest.mark.parametrize("declared", ["[1, 2, 6, 7]", "[1, 2, 7, 6]", "[1, 2, 3, 3]"])
def test_what_a_loop_stacks_may_have_stale_sizes(declared):
    text = f"""(float[n, 2, h, w] x, int64 count) => (float[] y) {{
        all = Loop(count, "") <body = body (int64 i, bool go) => (bool on, float{declared} one) {{
            on = Identity(go)
            one = Relu(x)
        }}>
        mean = ReduceMean <axes = [0], keepdims = 0> (all)
        y = Conv(mean, b)
    }}"""
    original = parse(text, **SHAPES)
    model, count = rewritten(original)
    feed = {"x": image(), "count": numpy.array(2)}
    assert count == 1
    assert _models.difference(load(model).run(None, feed), load(original).run(None, feed)) < 1e-6


def test_a_free_size_that_is_written_as_minus_one():
    text = "{ p = Conv <pads = [2, 2, 2, 2]> (x, a) y = ConvTranspose <strides = [2, 2]> (p, t) }"
    original = parse("(float[-1, 2, -1, -1] x) => (float[] y) " + text, **SHAPES)
    feed = {"x": image(2)}
    outputs = load(rewritten(original)[0]).run(None, feed)
    assert _models.difference(outputs, load(original).run(None, feed)) < 1e-6


def test_an_input_with_the_wrong_channels_is_still_refused():
    model, _ = rewritten(parse("(float[n, c, h, w] x) => (float[] y) { y = Conv(x, b) }", **SHAPES))
    with pytest.raises(Exception, match="MatMul"):
        load(model).run(None, {"x": numpy.ones((1, 4, 3, 3), "float32")})


def test_a_quantised_bias():
    text = """{
        scale = Constant <value = float {0.5}> ()
        integers = Constant <value = int32[2] {3, -1}> ()
        zero = Constant <value = int32 {0}> ()
        bias = DequantizeLinear(integers, scale, zero)
        y = Conv(x, b, bias)
    }"""
    original = parse(IMAGE + text, **SHAPES)
    feed = {"x": image()}
    outputs = load(rewritten(original)[0]).run(None, feed)
    assert _models.difference(outputs, load(original).run(None, feed)) < 1e-6


def test_a_bias_that_is_left_out_by_an_empty_name():
    """CUDA's FusedConv counts its inputs, and would read the one that is not there."""
    model = parse(IMAGE + "{ y = Conv(x, a) }", **SHAPES)
    model.graph.node[0].input.append("")
    model, _ = rewritten(model)
    fused = [node for node in model.graph.node if node.op_type == "FusedConv"]
    assert [len(list(filter(None, node.input))) for node in fused] == [3]


@pytest.mark.parametrize("shape", [(5,), (4, 1), (3, 2, 1, 1), (1, 1, 2, 1, 1)])
def test_a_constant_that_is_not_by_channel_is_not_folded(shape):
    original = parse(
        "(float[n, 2, h, w] x) => (float[] y) { p = Conv(x, a) y = Mul(p, m) }", m=shape, **SHAPES
    )
    feed = {"x": image()}
    outputs = load(rewritten(original)[0]).run(None, feed)
    assert _models.difference(outputs, load(original).run(None, feed)) < 1e-6


@pytest.mark.parametrize(
    "model",
    [
        parse(IMAGE + "{ y = Relu(x) }"),
        parse(IMAGE + "{ y = Conv(x, a) }", opset=6, **SHAPES),
        parse(IMAGE.replace("float", "double") + "{ y = Conv(x, a) }", dtype="float64", **SHAPES),
        parse("(float[n, 2, h, w] x, float[m, 2, k, k] a) => (float[] y) { y = Conv(x, a) }"),
        parse(IMAGE + "{ y = ConvTranspose <strides = [2, 2], group = 2> (x, t) }", **SHAPES),
        parse(
            IMAGE + "{ y = ConvTranspose <strides = [2, 2], output_shape = [9, 9]> (x, t) }",
            **SHAPES,
        ),
        parse(
            "(float16[n, 2, h, w] x, float16[2, 2, 3, 3] a) => (float16[] y) { y = Conv(x, a) }",
            dtype="float16",
            **SHAPES,
        ),
    ],
    ids=[
        "no Conv",
        "opset 6",
        "double",
        "free weight",
        "groups",
        "output_shape",
        "overridable half",
    ],
)
def test_what_is_not_covered_stays_as_it_is(model):
    assert rewritten(model) == (model, 0)


def test_onnxruntime_computes_the_weights_once(tmp_path):
    """What is left to run is one FusedConv, and the check for NaN."""
    text = "{ p = Conv(x, a) q = BatchNormalization(p, v, v, v, u) r = Mul(q, m) y = Relu(r) }"
    model = parse(IMAGE + text, a=SHAPES["a"], v=(2,), m=(2, 1, 1))
    model.graph.initializer.append(numpy_helper.from_array(numpy.ones(2, "float32"), "u"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(rewritten(model)[0].SerializeToString(), options)

    left = operators(onnx.load(options.optimized_model_filepath))
    del left["Identity"]
    assert left == {"FusedConv": 1, "Reshape": 1, "Concat": 1, "ReduceSum": 2, "Sub": 2}


def test_real_architectures(tmp_path):
    """A ResNet's 3 by 3 convolutions each have a Relu. Its three strided shortcuts have none."""
    original = onnx.load(models.built(models.resnet50, tmp_path))
    model, count = rewritten(original)
    left = operators(model)
    assert (count, left["FusedConv"], left["Split"]) == (53, 17 + 3, 3)

    feed = {"input": numpy.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")}
    assert _models.difference(load(model).run(None, feed), load(original).run(None, feed)) < 1e-5


def spoilt(value):
    x = image()
    x[0, 1, 3, 3] = value
    return x


@pytest.mark.parametrize("value", [numpy.nan, numpy.inf, -numpy.inf])
def test_a_nan_does_not_come_out_as_a_number(value):
    model, _ = rewritten(parse(ALL_KINDS, **SHAPES))
    assert numpy.isnan(load(model).run(None, {"x": spoilt(value)})[0]).all()


def test_the_check_hands_concat_no_whole_input():
    """CUDA's Concat would take milliseconds over an image."""
    model, _ = rewritten(parse(ALL_KINDS, **SHAPES))
    sums = {node.input[0] for node in model.graph.node if node.op_type == "ReduceSum"}
    joined = [node for node in model.graph.node if node.op_type == "Concat"]
    (checked,) = (node.output[0] for node in joined if node.output[0] in sums)
    model.graph.output.append(onnx.ValueInfoProto(name=checked))
    assert load(model).run([checked], {"x": image()})[0].tolist() == [0, 0]


def test_it_is_the_check_that_brings_it_there(monkeypatch):
    """On the CPU, FusedConv keeps a NaN where it is. On CUDA, it would not even do that."""
    monkeypatch.setattr(nan, "keep", lambda *_: None)
    model, _ = rewritten(parse(ALL_KINDS, **SHAPES))
    assert numpy.isfinite(load(model).run(None, {"x": spoilt(numpy.nan)})[0]).any()


@pytest.mark.parametrize("seed", range(60))
def test_a_nan_reaches_the_output_of_a_drawn_model(seed):
    drawn = drawn_models.draw(seed)
    feed = drawn.feeds[0]
    feed["x"][:] = numpy.nan
    expected = load(drawn.model).run(None, feed)
    outputs = load(rewritten(drawn.model)[0]).run(None, feed)
    for actual, wanted in zip(outputs, expected, strict=True):
        assert numpy.isnan(actual)[numpy.isnan(wanted)].all(), drawn.features


def test_each_input_is_checked_for_the_outputs_that_it_reaches():
    text = """(float[n, 2, h, w] x, float[n, 2, h, w] z) => (float[] of_x, float[] of_both) {
        of_x = Conv <pads = [1, 1, 1, 1]> (x, a)
        sum = Add(of_x, z)
        of_both = Conv(sum, a)
    }"""
    sess = load(rewritten(parse(text, **SHAPES))[0])
    of_x, of_both = sess.run(None, {"x": image(), "z": spoilt(numpy.nan)})
    assert numpy.isfinite(of_x).all() and numpy.isnan(of_both).all()


def test_each_path_from_an_input_is_checked():
    text = """(float[n, 4, h, w] x) => (float[] y) {
        early, late = Split <axis = 1> (x)
        p = Conv <pads = [1, 1, 1, 1]> (early, a)
        sum = Add(p, late)
        y = Conv(sum, a)
    }"""
    x = numpy.concatenate([image(), spoilt(numpy.nan)], axis=1)
    assert numpy.isnan(load(rewritten(parse(text, **SHAPES))[0]).run(None, {"x": x})[0]).all()


def test_huge_values_pass_the_check():
    model = parse(IMAGE + "{ y = Conv(x, a) }")
    model.graph.initializer.append(numpy_helper.from_array(numpy.full(SHAPES["a"], 1e-3, "f"), "a"))
    x = numpy.full_like(image(), numpy.finfo("float32").min)
    assert numpy.isfinite(load(rewritten(model)[0]).run(None, {"x": x})[0]).all()


def test_a_model_that_replaces_its_nans_still_does():
    text = "{ bad = IsNaN(x) clean = Where(bad, zero, x) y = Conv(clean, a) }"
    original = parse(IMAGE + text, zero=(), **SHAPES)
    feed = {"x": spoilt(numpy.nan)}
    outputs = load(rewritten(original)[0]).run(None, feed)
    assert _models.difference(outputs, load(original).run(None, feed)) < 1e-6


def test_outputs_that_are_no_floats_get_no_check():
    model = parse("(float[n, 2, h, w] x) => (int64[] y) { p = Conv(x, a) y = ArgMax(p) }", **SHAPES)
    feed = {"x": image()}
    assert numpy.array_equal(
        load(rewritten(model)[0]).run(None, feed)[0], load(model).run(None, feed)[0]
    )
