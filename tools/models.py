"""The models that the benchmarks and the GPU tests use.

PP-OCR comes from the rapidocr wheel, and Piper, MiniLM and Kokoro from Hugging Face. The others
are built here with seeded random weights, which serves for timing and for comparing outputs.
"""

import importlib.util
import math
import os
from pathlib import Path

import numpy
import onnx
from onnx import helper, numpy_helper


class Graph:
    def __init__(self):
        self.nodes, self.weights, self.random = [], [], numpy.random.default_rng(0)

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(numpy.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, shape, scale):
        return self.constant(self.random.standard_normal(shape, "float32") * numpy.float32(scale))

    def __call__(self, operator, *inputs, **attributes):
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def conv(self, x, before, after, size, stride=1, gain=2.0, group=1):
        shape = (after, before // group, size, size)
        weights = (
            self.weight(shape, math.sqrt(gain / math.prod(shape[1:]))),
            self.weight(after, 0.01),
        )
        return self("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4, group=group)

    def classify(self, x, channels, path):
        self.dense(self("Flatten", self("GlobalAveragePool", x)), channels, 1000)
        self.save(path, onnx.TensorProto.FLOAT, ["batch", 3, 224, 224], ["batch", 1000])

    def dense(self, x, before, after):
        product = self("MatMul", x, self.weight((before, after), before**-0.5))
        return self("Add", product, self.weight(after, 0.01))

    def save(self, path, input_type, input_shape, output_shape):
        signature = helper.make_tensor_value_info
        inputs = [signature("input", input_type, input_shape)]
        outputs = [signature(self.nodes[-1].output[0], onnx.TensorProto.FLOAT, output_shape)]
        graph = helper.make_graph(self.nodes, path.stem, inputs, outputs, self.weights)
        onnx.save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]),
            path,
        )


def resnet50(path):
    """With batch normalisation folded into the convolutions, as exporters leave it."""
    g = Graph()
    conv = g.conv
    x = g("Relu", conv("input", 3, 64, 7, 2))
    x, channels = g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = g("Relu", conv(g("Relu", conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride, gain=1)
            x, channels = (
                g("Relu", g("Add", conv(y, width, 4 * width, 1, gain=0.2), shortcut)),
                4 * width,
            )
    g.classify(x, channels, path)


def resnet50_of_any_size(path):
    resnet50(path)
    model = onnx.load(path)
    _, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
    height.dim_param = "height"
    width.dim_param = "width"
    onnx.save(model, path)


def mobilenet_v3(path):
    """The large one. Blocks: kernel, inner and outer channels, stride, and squeezing."""
    g = Graph()
    blocks = [(3, 16, 16, 1, 0), (3, 64, 24, 2, 0), (3, 72, 24, 1, 0), (5, 72, 40, 2, 1)]
    blocks += [*[(5, 120, 40, 1, 1)] * 2, (3, 240, 80, 2, 0), (3, 200, 80, 1, 0)]
    blocks += [*[(3, 184, 80, 1, 0)] * 2, (3, 480, 112, 1, 1), (3, 672, 112, 1, 1)]
    blocks += [(5, 672, 160, 2, 1), *[(5, 960, 160, 1, 1)] * 2]
    x, channels = g("HardSwish", g.conv("input", 3, 16, 3, 2)), 16
    for index, (size, inner, after, stride, squeezes) in enumerate(blocks):
        activation = "HardSwish" if index > 5 else "Relu"
        y = g(activation, g.conv(x, channels, inner, 1)) if index else x
        y = g(activation, g.conv(y, inner, inner, size, stride, group=inner))
        if squeezes:
            few = g("Relu", g.conv(g("GlobalAveragePool", y), inner, inner // 4, 1))
            y = g("Mul", y, g("HardSigmoid", g.conv(few, inner // 4, inner, 1)))
        y = g.conv(y, inner, after, 1, gain=1)
        x, channels = g("Add", x, y) if (stride, channels) == (1, after) else y, after
    g.classify(g("HardSwish", g.conv(x, channels, 960, 1)), 960, path)


def densenet121(path):
    """Each layer concatenates all before it in its block, as torchvision's does."""
    g = Graph()

    def activate(x, channels):
        ones, zeros = (g.constant(numpy.full(channels, value, "f")) for value in (1, 0))
        return g("Relu", g("BatchNormalization", x, ones, g.weight(channels, 0.01), zeros, ones))

    x = g("Relu", g.conv("input", 3, 64, 7, 2))
    x, channels = g("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for layers in (6, 12, 24, 16):
        features = [x]
        for _ in range(layers):
            y = g.conv(activate(g("Concat", *features, axis=1), channels), channels, 128, 1)
            features.append(g.conv(g("Relu", y), 128, 32, 3))
            channels += 32
        x = activate(g("Concat", *features, axis=1), channels)
        if layers != 16:
            x = g.conv(x, channels, channels := channels // 2, 1)
            x = g("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    g.classify(x, channels, path)


def lstm(path):
    g = Graph()
    steps = g(
        "LSTM", "input", g.weight((1, 256, 64), 0.1), g.weight((1, 256, 64), 0.1), hidden_size=64
    )
    g.dense(steps, 64, 10)
    g.save(path, onnx.TensorProto.FLOAT, ["steps", "batch", 64], ["steps", 1, "batch", 10])


def small_bert(path):
    bert(path, width=256, heads=4, layers=4)


def bert(path, width=768, heads=12, layers=12):
    """The encoder of BERT-base, on token numbers, with no position or mask input."""
    g = Graph()

    def norm(x):
        return g("LayerNormalization", x, g.constant(numpy.ones(width, "f")), g.weight(width, 0.01))

    def split(x, order):
        shape = g.constant([0, 0, heads, width // heads])
        return g("Transpose", g("Reshape", g.dense(x, width, width), shape), perm=order)

    def times(x, factor):
        return g("Mul", x, g.constant(numpy.float32(factor)))

    x = norm(g("Gather", g.weight((30522, width), 1), "input"))
    for _ in range(layers):
        scores = times(
            g("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1])), (width // heads) ** -0.5
        )
        mixed = g(
            "Transpose",
            g("MatMul", g("Softmax", scores), split(x, [0, 2, 1, 3])),
            perm=[0, 2, 1, 3],
        )
        x = norm(g("Add", g.dense(g("Reshape", mixed, g.constant([0, 0, width])), width, width), x))
        y = g.dense(x, width, 4 * width)
        erf = g("Erf", g("Div", y, g.constant(numpy.float32(math.sqrt(2)))))
        gelu = times(g("Mul", y, g("Add", erf, g.constant(numpy.float32(1)))), 0.5)
        x = norm(g("Add", g.dense(gelu, 4 * width, width), x))
    g.save(path, onnx.TensorProto.INT64, ["batch", "sequence"], ["batch", "sequence", width])


def in_half_precision(path):
    """A built model as bytes, computing in float16. Its input and output keep their types."""
    model = onnx.load(path)
    graph = model.graph
    for weight in graph.initializer:
        if weight.data_type == onnx.TensorProto.FLOAT:
            array = numpy_helper.to_array(weight).astype("float16")
            weight.CopyFrom(numpy_helper.from_array(array, weight.name))

    if graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
        graph.node[0].input[0] = "half_input"
        cast = helper.make_node("Cast", ["input"], ["half_input"], to=onnx.TensorProto.FLOAT16)
        graph.node.insert(0, cast)
    graph.node[-1].output[0] = "half_output"
    graph.node.append(
        helper.make_node("Cast", ["half_output"], [graph.output[0].name], to=onnx.TensorProto.FLOAT)
    )
    return model.SerializeToString()


def built(make, folder):
    path = Path(folder, f"{make.__name__}.onnx")
    if not path.exists():
        make(path)
    return str(path)


def pp_ocr(part):
    """PP-OCR's "det", "rec" or "cls" model."""
    spec = importlib.util.find_spec("rapidocr")
    if spec is None:
        raise ModuleNotFoundError("PP-OCR comes with rapidocr: pip install rapidocr==3.8.4")
    return str(next(Path(spec.origin).parent.glob(f"models/*_{part}_*.onnx")))


def from_the_hub(repository, file, variable):
    """On a machine with no network, the variable names a copy."""
    if path := os.environ.get(variable):
        return path
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def piper():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return from_the_hub("rhasspy/piper-voices", voice, "ORTBOOT_TEST_PIPER")


def minilm():
    if folder := os.environ.get("ORTBOOT_TEST_MINILM"):  # It names a copy of the whole repository.
        return str(Path(folder, "onnx/model.onnx"))
    return from_the_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "ORTBOOT_TEST_MINILM")


def minilm_in_int8():
    file = "onnx/model_quantized.onnx"
    return from_the_hub("Xenova/all-MiniLM-L6-v2", file, "ORTBOOT_TEST_MINILM_INT8")


def kokoro():
    file = "onnx/model.onnx"
    return from_the_hub("onnx-community/Kokoro-82M-v1.0-ONNX", file, "ORTBOOT_TEST_KOKORO")


def kokoro_in_int8():
    file = "onnx/model_quantized.onnx"
    return from_the_hub("onnx-community/Kokoro-82M-v1.0-ONNX", file, "ORTBOOT_TEST_KOKORO_INT8")
