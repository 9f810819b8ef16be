"""The rewrite for varying shapes, called directly. FusedConv runs on the CPU too."""

import collections
import cProfile
import os
import pstats

import numpy
import onnxruntime
import pytest
from cpu_session import LEVELS, load

onnx = pytest.importorskip("onnx")

import drawn_models  # noqa: E402
import models  # noqa: E402
from onnx import numpy_helper  # noqa: E402

from ortboot import _models  # noqa: E402
from ortboot._rewrite import graphs, guard, opsets, rewrite  # noqa: E402

pytestmark = pytest.mark.linux

SEEDS = range(int(os.environ.get("ORTBOOT_TEST_SEEDS", 300)))
TOLERANCES = {"float32": 1e-5, "float16": 5e-3}
CLAIM = "no NaN or infinity"


def rewritten(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy, rewrite(copy).total()


def operators(model):
    nodes = [node for graph in graphs.walk(model.graph) for node in graph.node]
    return collections.Counter(node.op_type for node in nodes)


def interface(sess):
    """What a run names. All else that a caller sees comes from the original's session."""
    lists = sess.get_inputs(), sess.get_overridable_initializers(), sess.get_outputs()
    return [[(one.name, one.type) for one in values] for values in lists]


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
        assert interface(sess) == interface(original)
        for feed in drawn.feeds:
            apart = _models.difference(sess.run(None, feed), original.run(None, feed))
            assert apart < TOLERANCES[feed["x"].dtype.name], drawn.features


def test_the_seeds_draw_every_kind_of_model():
    features = set().union(*(drawn_models.draw(seed).features for seed in range(300)))
    assert features >= {
        *(f"opset {version}" for version in range(7, 22)),
        *("rank 1", "rank 2", "rank 3", "float16", "IR 3", "unsorted", "groups", "dilations"),
        *("pads", "SAME_UPPER", "SAME_LOWER", "VALID", "bias", "pointwise", "tiling", "transposed"),
        *("transposed groups", "transposed dilations", "output_padding", "padded_by_itself"),
        "short",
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
    ("opset", "node"),
    [
        (15, "y, m, v = BatchNormalization <training_mode = 1>"),
        (9, "y, m, v, saved_m, saved_v = BatchNormalization"),
    ],
)
def test_a_batch_normalization_in_training_mode_is_not_folded(opset, node):
    """It normalises by the batch's own mean and variance, and not by the constants."""
    text = f"""{{
        variance = Constant <value = float[2] {{1, 2}}> ()
        p = Conv(x, a)
        {node} (p, scale, shift, mean, variance)
    }}"""
    original = parse(IMAGE + text, opset, scale=(2,), shift=(2,), mean=(2,), **SHAPES)
    model, count = rewritten(original)
    feed = {"x": image(2)}
    expected = load(original, LEVELS.ORT_DISABLE_ALL).run(None, feed)
    assert count == 1
    assert _models.difference(load(model).run(None, feed), expected) < 1e-5


@pytest.mark.parametrize(
    "branch",
    [
        "() => (float[] p) { }",
        "() => (float[] q) { q = Identity(p) }",
        "() => (float[] q) { q = Conv(x, a) unused = Relu(q) }",
    ],
    ids=["from outside", "read from outside", "its own"],
)
def test_a_value_that_a_branch_returns_is_not_absorbed(branch):
    """Its one other reader is a Relu. onnxruntime refuses the first form, so none is run."""
    text = f"""(float[n, 2, h, w] x, bool c) => (float[] y, float[] z) {{
        p = Conv(x, a)
        y = Relu(p)
        z = If(c) <then_branch = one {branch}, else_branch = other () => (float[] r) {{r = Neg(x)}}>
    }}"""
    model, count = rewritten(parse(text, **SHAPES))
    assert count
    for graph in graphs.walk(model.graph):
        visible = graphs.defined_in(model.graph) | graphs.defined_in(graph)
        assert {output.name for output in graph.output} <= visible


@pytest.mark.parametrize(
    "model",
    [
        parse(IMAGE + "{ y = Relu(x) }"),
        parse(IMAGE + "{ y = Conv(x, a) }", opset=6, **SHAPES),
        parse(IMAGE.replace("float", "double") + "{ y = Conv(x, a) }", dtype="float64", **SHAPES),
        parse("(float[n, 2, h, w] x, float[m, 2, k, k] a) => (float[] y) { y = Conv(x, a) }"),
        parse(IMAGE + '{ y = ConvTranspose <auto_pad = "SAME_LOWER"> (x, t) }', **SHAPES),
        parse(
            IMAGE + "{ y = ConvTranspose <strides = [2, 2], output_shape = [9, 9]> (x, t) }",
            **SHAPES,
        ),
        parse(
            "(float16[n, 2, h, w] x, float16[2, 2, 3, 3] a) => (float16[] y) { y = Conv(x, a) }",
            dtype="float16",
            **SHAPES,
        ),
        parse(
            "(int8[n, 2, h, w] x) => (float[] y) { d = DequantizeLinear(x, s) y = Conv(d, a) }",
            s=(),
            **SHAPES,
        ),
    ],
    ids=[
        "no Conv",
        "opset 6",
        "double",
        "free weight",
        "auto_pad",
        "output_shape",
        "overridable half",
        "only the input quantised",
    ],
)
def test_what_is_not_covered_stays_as_it_is(model):
    copy, count = rewritten(model)
    assert (count, copy.graph.node) == (0, model.graph.node)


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
    assert (left["FusedConv"], left["ReduceSumSquare"]) == (1, 1)
    assert left.keys() <= {"FusedConv", "ReduceSumSquare", "Sum", "Less", "Cast", "Reshape", "If"}


QDQ = """{
    scale = Constant <value = float {0.05}> ()
    zero = Constant <value = int8 {3}> ()
    q = QuantizeLinear(x, scale, zero)
    d = DequantizeLinear(q, scale, zero)
    weight = DequantizeLinear <axis = 0> (integers, scales, zeros)
    offsets = Constant <value = int32[2] {30, -10}> ()
    bias = DequantizeLinear(offsets, scale)
    y = Conv(d, weight, bias)
}"""


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("kernel", [1, 3])
def test_so_it_does_those_of_a_qdq_model(kernel, opset, tmp_path):
    original = parse(IMAGE + QDQ, opset, scales=(2,))
    random = numpy.random.default_rng(0)
    for name, shape in (("integers", (2, 2, kernel, kernel)), ("zeros", 2)):
        array = random.integers(-128, 128, shape, "int8")
        original.graph.initializer.append(numpy_helper.from_array(array, name))
    model, count = rewritten(original)
    feed = {"x": image()}
    expected = load(original, LEVELS.ORT_DISABLE_ALL).run(None, feed)
    assert count == 1 and _models.difference(load(model).run(None, feed), expected) < 1e-5

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = LEVELS.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    graph = onnx.load(options.optimized_model_filepath).graph
    constants = graphs.initializers(graph)
    assert [node.op_type for node in graph.node if set(node.input) <= constants] == []


@pytest.mark.parametrize("node", ["Conv(x, b)", "ConvTranspose <strides = [2, 2]> (x, t)"])
def test_a_reshape_of_ours_is_not_the_only_reader_before_one_of_the_models(node):
    """onnxruntime 1.22 to 1.26 would try to fuse the two, and fail to load the model."""
    text = f"{{ p = {node} s = Constant <value = int64[2] {{2, -1}}> () y = Reshape(p, s) }}"
    model, _ = rewritten(parse("(float[1, 2, h, w] x) => (float[] y)" + text, **SHAPES))
    (handed_on,) = (node for node in model.graph.node if "p" in node.output)
    assert handed_on.input[0] not in graphs.sole_readers(model.graph)
    assert load(model).run(None, {"x": image()})[0].shape[0] == 2


@pytest.mark.parametrize(("outer", "inner"), [(13, 11), (11, 13), (18, 15)])
def test_a_function_with_another_opset(outer, inner):
    """Softmax changed its default axis in opset 13."""
    text = f"""{{ y = local.F(x, b) }}
        <domain: "local", opset_import: ["": {inner}]>
        F (x, w) => (y) {{ p = Conv(x, w) y = Softmax(p) }}"""
    original = parse(IMAGE + text, outer, **SHAPES)
    original.opset_import.add(domain="local", version=1)
    model, count = rewritten(original)
    feed = {"x": image()}
    assert count == 1
    assert _models.difference(load(model).run(None, feed), load(original).run(None, feed)) < 1e-6


@pytest.mark.parametrize(
    ("nodes", "own", "lowest"),
    [
        ("y = Relu(p)", 17, 17),
        ("y = Relu(p)", 21, 18),
        ("y = ReduceMax(p)", 24, 18),
        ("y = Gelu(p)", 20, 18),
        ('y = Gelu <approximate = "tanh"> (p)', 24, 18),
        ("y = Cast <to = 1, saturate = 1> (p)", 21, 18),
        ("f = Cast <to = 17> (p) y = Cast <to = 1> (f)", 24, 19),
        ("y = AveragePool <kernel_shape = [2, 2], dilations = [2, 2]> (p)", 22, 19),
        ("y = MaxPool <kernel_shape = [2, 2], ceil_mode = 1> (p)", 24, 22),
        ('y = Pad <mode = "wrap"> (p, at)', 19, 19),
        ("grid = Transpose <perm = [0, 2, 3, 1]> (p) y = GridSample(p, grid)", 21, 20),
        ("y = GroupNormalization <num_groups = 1> (p, v, v)", 24, 21),
        ("y = RMSNormalization <axis = 1> (p, m)", 24, 23),
        ("y = Attention(p, p, p)", 24, 24),
    ],
)
def test_the_model_gets_the_oldest_opset_that_says_the_same(nodes, own, lowest):
    text = f"{{ at = Constant <value_ints = [0, 0, 1, 1, 0, 0, 1, 1]> () p = Conv(x, b) {nodes} }}"
    original = parse(IMAGE + text, own, v=(2,), m=(2, 6, 7), **SHAPES)
    model, _ = rewritten(original)
    feed = {"x": image()}
    assert opsets.of(model) == lowest
    assert _models.difference(load(model).run(None, feed), load(original).run(None, feed)) < 1e-5


@pytest.mark.parametrize("size", range(8))
def test_a_short_convolution_refuses_what_the_original_refuses(size):
    text = "(float[n, 2, w] x) => (float[] y) { y = Conv <dilations = [3], pads = [1, 0]> (x, k) }"
    original = parse(text, k=(4, 2, 3))
    model, _ = rewritten(original)
    feed = {"x": numpy.ones((1, 2, size), "float32")}
    assert "FusedConv" not in operators(model)
    if size < 6:
        with pytest.raises(Exception, match=f"{CLAIM}|MatMul|Pad"):
            load(model).run(None, feed)
    else:
        outputs = [load(one).run(None, feed) for one in (model, original)]
        assert _models.difference(*outputs) < 1e-5


def test_a_value_of_unknown_type_keeps_the_opset_that_a_usual_type_needs():
    """IsInf takes float16 from opset 20 on, and onnx has no schema of onnxruntime's Gelu."""
    text = """{
        p = Conv(x, b)
        half = Cast <to = 10> (p)
        unknown = com.microsoft.Gelu(half)
        is_infinite = IsInf(unknown)
        y = Cast <to = 1> (is_infinite)
    }"""
    original = parse(IMAGE + text, 21, **SHAPES)
    original.opset_import.add(domain="com.microsoft", version=1)
    model, _ = rewritten(original)
    assert opsets.of(model) == 20 and not load(model).run(None, {"x": image()})[0].any()


@pytest.mark.slow
def test_real_architectures(tmp_path):
    """A ResNet's 3 by 3 convolutions each have a Relu. Its three strided shortcuts have none."""
    original = onnx.load(models.built(models.resnet50, tmp_path))
    model, count = rewritten(original)
    left = operators(model)
    assert (count, left["FusedConv"], left["Split"]) == (53, 17 + 3, 3)

    feed = {"input": numpy.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")}
    assert _models.difference(load(model).run(None, feed), load(original).run(None, feed)) < 1e-5


def test_the_time_grows_with_the_size_of_a_model_that_has_many_subgraphs():
    """Counted in calls, which unlike seconds are the same on a busy machine."""

    def calls(ifs):
        branch = "g () => (float[] z) {{ z = Conv(v{0}_9, b) }}"
        lines = ["v0_0 = Identity(x)"]
        for i in range(ifs):
            lines += [f"v{i}_{j + 1} = Tanh(v{i}_{j})" for j in range(9)]
            either = f"then_branch = {branch}, else_branch = {branch}".format(i)
            lines.append(f"v{i + 1}_0 = If(c) <{either}>")
        signature = f"(float[n, 2, h, w] x, bool c) => (float[] v{ifs}_0)"
        model = parse(signature + "{" + " ".join(lines) + "}", **SHAPES)
        with cProfile.Profile() as profile:
            assert rewrite(model).total() == 2 * ifs
        return pstats.Stats(profile).total_calls

    assert calls(80) < 4.4 * calls(20)


# The guard. On the CPU, FusedConv keeps a NaN. So these look at whether a run fails: on CUDA it
# would otherwise give a number.


def spoilt(value):
    x = image()
    x[0, 1, 3, 3] = value
    return x


def fails(model, **feed):
    sess = load(rewritten(model)[0])
    try:
        sess.run(None, feed)
    except Exception as error:
        assert CLAIM in str(error)
        return True
    return False


@pytest.mark.parametrize("value", [numpy.nan, numpy.inf, -numpy.inf, 1e30])
@pytest.mark.parametrize(
    "nodes",
    [
        "y = Conv(x, a)",
        "p = Conv(x, a) y = Relu(p)",
        "p = Conv(x, b) y = Mul(p, m)",
        "y = ConvTranspose <strides = [2, 2]> (x, t)",
        "y = ConvTranspose <strides = [2, 2], group = 2> (x, a)",
    ],
)
def test_an_input_that_is_not_finite_or_could_overflow_fails_the_run(nodes, value):
    model = parse(f"{IMAGE} {{ {nodes} }}", m=(), **SHAPES)
    assert fails(model, x=spoilt(value)) and not fails(model, x=spoilt(1e15))


def test_so_does_a_nan_that_arises_inside():
    model = parse(IMAGE + "{ p = Conv(x, a) q = Sqrt(p) y = Conv(q, a) }", **SHAPES)
    assert fails(model, x=image()) and not fails(model, x=0 * image())


@pytest.mark.parametrize("name", ["a", "bias", "m"])
def test_so_does_one_in_a_weight(name):
    model = parse(IMAGE + "{ p = Conv(x, a, bias) y = Mul(p, m) }", bias=(2,), m=(), **SHAPES)
    (tensor,) = (one for one in model.graph.initializer if one.name == name)
    array = numpy_helper.to_array(tensor).copy()
    array.flat[0] = numpy.nan
    tensor.CopyFrom(numpy_helper.from_array(array, name))
    assert fails(model, x=image())


def test_so_does_a_weight_that_could_overflow_before_it_is_scaled_down():
    """The folded weight is an ordinary one, but the original gives infinities."""
    model = parse(IMAGE + "{ p = Conv(x, a) y = Mul(p, m) }")
    for name, array in (("a", numpy.full(SHAPES["a"], 1e30)), ("m", numpy.array(1e-30))):
        model.graph.initializer.append(numpy_helper.from_array(array.astype("float32"), name))
    x = spoilt(1e15)
    assert numpy.isinf(load(model, LEVELS.ORT_DISABLE_ALL).run(None, {"x": x})[0]).any()
    with pytest.raises(Exception, match=CLAIM):
        load(rewritten(model)[0]).run(None, {"x": x})


@pytest.mark.parametrize(
    ("output", "node"),
    [
        ("int64[]", "ArgMax(p)"),
        ("seq(float[])", "SequenceConstruct(p)"),
        ("string[]", "Cast <to = 8> (p)"),
    ],
)
def test_whatever_the_outputs_are(output, node):
    text = f"(float[n, 2, h, w] x) => ({output} y) {{ p = Conv(x, a) y = {node} }}"
    model = parse(text, **SHAPES)
    assert fails(model, x=spoilt(numpy.nan)) and not fails(model, x=image())


@pytest.mark.parametrize("node", ["Conv(x, b)", "ConvTranspose <strides = [2, 2]> (x, t)"])
def test_a_product_with_too_many_elements_fails_the_run(node, monkeypatch):
    model = parse(f"{IMAGE} {{ y = {node} }}", **SHAPES)
    (y,) = load(model).run(None, {"x": image(2)})
    monkeypatch.setattr(guard, "_TOO_MANY_ELEMENTS", y.size)
    assert fails(model, x=image(2)) and not fails(model, x=image(1))


def test_half_precision_that_overflows_before_a_scaling():
    text = "(float16[n, 2, h, w] x) => (float16[] y) { p = Conv(x, a) y = Mul(p, m) }"
    model = parse(text, dtype="float16", m=(), **SHAPES)
    x = image().astype("float16")
    assert fails(model, x=numpy.sign(x) * 60000) and not fails(model, x=x)


@pytest.mark.parametrize("bias", [-10_000, -60_000])
def test_a_bias_that_could_hide_an_overflow_of_half_precision(bias):
    model = parse("(float16[n, 2, h, w] x) => (float16[] y) { y = Conv(x, a, bias) }")
    for name, array in (("a", numpy.ones(SHAPES["a"])), ("bias", numpy.full(2, bias))):
        model.graph.initializer.append(numpy_helper.from_array(array.astype("float16"), name))
    assert fails(model, x=image().astype("float16")) == (bias < -(2**15))


def test_an_input_of_a_higher_rank_fails_the_run():
    sess = load(rewritten(parse("(float[] x) => (float[] y) { y = Conv(x, b) }", **SHAPES))[0])
    assert sess.run(None, {"x": image()})[0].shape == image().shape
    with pytest.raises(Exception, match="Reshape"):
        sess.run(None, {"x": image()[..., None].repeat(2, -1)})


def test_a_model_that_replaces_its_nans_stays_quick():
    text = "{ bad = IsNaN(x) clean = Where(bad, zero, x) y = Conv(clean, a) }"
    assert not fails(parse(IMAGE + text, zero=(), **SHAPES), x=spoilt(numpy.nan))


def test_a_run_that_fails_has_written_no_output():
    text = "(float[n, 2, h, w] x) => (float[] y, float[] z) { z = Neg(x) y = Conv(z, a) }"
    sess = load(rewritten(parse(text, **SHAPES))[0])
    x = spoilt(numpy.nan)
    binding = sess.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("z", "cpu", 0, x.dtype, x.shape, x.ctypes.data)
    with pytest.raises(Exception, match=CLAIM):
        sess.run_with_iobinding(binding)
    assert numpy.array_equal(x, spoilt(numpy.nan), equal_nan=True)


@pytest.mark.parametrize("seed", range(100))
def test_no_nan_reaches_a_fused_conv_of_a_run_that_ends(seed):
    """With a Relu as CUDA's after each, a spoilt model still gives the original's outputs."""
    drawn = drawn_models.draw_spoilt(seed)
    model, _ = rewritten(drawn.model)
    lose_nans(model)
    original = load(drawn.model, LEVELS.ORT_DISABLE_ALL)
    for feed in drawn.feeds:
        try:
            outputs = load(model).run(None, feed)  # A bad weight may show as it loads.
        except Exception as error:
            assert CLAIM in str(error)
        else:
            assert _models.difference(outputs, original.run(None, feed)) < 0.02, drawn.features


def lose_nans(model):
    """Have each FusedConv turn NaN into 0. On the CPU, that is what ThresholdedRelu does."""
    for graph in graphs.walk(model.graph):
        for node in [node for node in graph.node if node.op_type == "FusedConv"]:
            name = node.output[0]
            node.output[0] += " with NaN"
            relu = onnx.helper.make_node("ThresholdedRelu", node.output, [name], alpha=0.0)
            graph.node.append(relu)
    graphs.sort(model.graph)
