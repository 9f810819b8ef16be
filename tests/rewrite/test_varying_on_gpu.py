"""varying_shapes=True on a real GPU: as near to the CPU's outputs as plain CUDA is."""

import difflib
import textwrap

import pytest
from machine import CONV, PROJECT, SUPPORT

pytestmark = pytest.mark.gpu
START = """\
import numpy, ortboot, warnings
from ortboot._models import difference
from ortboot._session.varying import is_rewritten, pair_of
warnings.filterwarnings("error", "New input shapes stay slow")
ortboot.set_default_logger_severity(3)
random = numpy.random.default_rng(0)

def too_far(model, feeds, margin=0.001, **options):
    "The distances from the CPU's outputs, of plain CUDA and of the rewrite, where that is further."
    cpu = ortboot.session(model, providers=["CPUExecutionProvider"])
    cuda = [("CUDAExecutionProvider", options)]
    plain = ortboot.session(model, providers=cuda)
    varying = ortboot.session(model, providers=cuda, varying_shapes=True)
    found = []
    for feed in feeds:
        expected = cpu.run(None, feed)
        usual, ours = (difference(sess.run(None, feed), expected) for sess in (plain, varying))
        assert usual < 1, "plain CUDA is wrong itself, so this would show nothing"
        if ours > 3 * usual + margin:
            found.append([usual, ours])
    return is_rewritten(varying), found
"""


def run(host, code):
    host.path.append(PROJECT / "tools")
    return host.run(START + textwrap.dedent(code))


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_drawn_models(host, first):
    """cuDNN may do without TF32 at such sizes. With it, each of three layers can lose 2^-10."""
    code = f"""
    import drawn_models
    faults = {{}}
    for seed in range({first}, {first} + 50):
        drawn = drawn_models.draw(seed)
        try:
            was_rewritten, found = too_far(drawn.model.SerializeToString(), drawn.feeds, 0.003)
            assert was_rewritten == bool(drawn.replaced) and not found, found
        except Exception as error:
            faults[seed] = [repr(error)[-300:], sorted(drawn.features)]
    answer(faults)
    """
    assert run(host, code) == {}


@pytest.mark.parametrize("index", range(4), ids=["recognition", "detection", "Piper", "ResNet-50"])
def test_real_models(host, index):
    """Piper rounds each sound's duration, so under TF32 even plain CUDA's length can differ."""
    code = f"""
    from varying_inputs import WORKLOADS
    workload = WORKLOADS[{index}]
    feeds = map(workload.feed, workload.sizes[::6])
    answer(too_far(workload.path("."), feeds, use_tf32=int(workload.title != "Piper")))
    """
    assert run(host, code) == [True, []]


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_drawn_models_that_meet_nan_and_infinities(host, first):
    """difference() is infinite unless the same elements are NaN, and the same ones infinite."""
    code = f"""
    import drawn_models
    warnings.filterwarnings("ignore", "New input shapes stay slow.*no NaN or infinity")

    def goes_to_the_original(sess, feed):
        try:
            pair_of(sess).rewritten.run([one.name for one in sess.get_outputs()], feed, None)
        except Exception as error:
            return ortboot._models.GUARDS_CLAIM in str(error)
        return False

    faults = {{}}
    for seed in range({first}, {first} + 50):
        drawn = drawn_models.draw_spoilt(seed)
        model = drawn.model.SerializeToString()
        cuda = [("CUDAExecutionProvider", dict(use_tf32=0))]
        plain = ortboot.session(model, providers=cuda)
        varying = ortboot.session(model, providers=cuda, varying_shapes=True)
        bound = 0.005 if "float16" in drawn.features else 0.001
        for feed in drawn.feeds:
            ours = varying.run(None, feed)
            apart = difference(ours, plain.run(None, feed))
            if bound < apart < float("inf"):  # On CUDA 12, it can be plain CUDA that is off.
                cpu = ortboot.session(model, providers=["CPUExecutionProvider"])
                apart = difference(ours, cpu.run(None, feed))
            if apart > bound and "huge input" in drawn.features:
                if goes_to_the_original(varying, feed):
                    continue  # Both runs are plain CUDA's. What overflows depends on a sum's order.
            if apart > bound:
                faults[seed] = [apart, sorted(drawn.features)]
    answer(faults)
    """
    assert run(host, code) == {}


@pytest.mark.parametrize("index", range(2), ids=["recognition", "detection"])
def test_one_bad_pixel_spoils_only_what_plain_cuda_spoils(host, index):
    code = f"""
    from varying_inputs import WORKLOADS
    workload = WORKLOADS[{index}]
    plain = ortboot.session(workload.path("."))
    varying = ortboot.session(workload.path("."), varying_shapes=True)
    x = workload.feed(workload.sizes[0])["x"][[0, 0]]
    apart = []
    for value in (numpy.nan, numpy.inf):
        x[0, 1, 20, 20] = value
        (ours,) = varying.run(None, dict(x=x))
        assert numpy.isfinite(ours[1]).all()
        apart.append(difference([ours], plain.run(None, dict(x=x))))
    answer(max(apart))
    """
    assert run(host, code) < 1e-5


def test_an_empty_batch(host):
    code = """
    import drawn_models
    compared = 0
    for seed in range(20):
        drawn = drawn_models.draw(seed)
        model, feed = drawn.model.SerializeToString(), drawn.feeds[0]
        feed["x"] = feed["x"][:0]
        try:
            expected = ortboot.session(model).run(None, feed)
        except Exception:
            continue  # Not every operator takes one.
        outputs = ortboot.session(model, varying_shapes=True).run(None, feed)
        assert difference(outputs, expected) == 0
        compared += 1
    answer(compared)
    """
    assert run(host, code) > 5


ONE_CONV = """
import onnx
def one_conv(channels, kernel, last="Identity(p)"):
    text = f"g (float[n, 1, h, w] x) => (float[] y) {{ p = Conv(x, k, b) y = {last} }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    for name, shape in dict(k=(channels, 1, kernel, kernel), b=channels).items():
        array = random.standard_normal(shape, "f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()
"""


def test_half_precision_that_overflows_before_its_bias(host):
    code = """
    import onnx
    text = "g (float16[n, 4, h, w] x) => (float16[] y) { y = Conv(x, k, b) }"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + text)
    for name, array in dict(k=numpy.ones((1, 4, 3, 3)), b=numpy.array([-10_000])).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype("f2"), name))
    feed = dict(x=numpy.full((1, 4, 8, 8), 2000, "f2"))
    plain = ortboot.session(model.SerializeToString())
    varying = ortboot.session(model.SerializeToString(), varying_shapes=True)
    answer([is_rewritten(varying), difference(varying.run(None, feed), plain.run(None, feed))])
    """
    assert run(host, code) == [True, 0]


def test_io_binding_on_the_gpu(host):
    code = """
    model = one_conv(4, 3)
    plain = ortboot.session(model)
    varying = ortboot.session(model, varying_shapes=True)
    x = random.standard_normal((2, 1, 30, 40), "f")
    apart = []
    for value in (1, numpy.nan, 2):
        x[0, 0, 9, 9] = value
        binding = ortboot.IOBinding(varying)
        binding.bind_ortvalue_input("x", ortboot.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
        binding.bind_output("y", "cuda")
        varying.run_with_iobinding(binding)
        assert binding.get_outputs()[0].device_name() == "cuda"
        apart.append(difference(binding.copy_outputs_to_cpu(), plain.run(None, dict(x=x))))
    answer([is_rewritten(varying), max(apart) < 0.003])
    """
    assert run(host, ONE_CONV + textwrap.dedent(code)) == [True, True]


@pytest.mark.parametrize(
    ("side", "options", "gigabytes"),
    [(4200, {}, 30), (1000, {"gpu_mem_limit": 700 * 2**20}, 3)],
    ids=["too large for cuDNN", "too large for the memory"],
)
def test_a_size_that_only_the_original_can_run(host, side, options, gigabytes):
    code = f"""
    from ortboot._tune.stream import free_memory
    model = one_conv(64, 3, "ReduceMax <axes = [1]> (p)")
    cuda = [("CUDAExecutionProvider", {options})]
    feed = dict(x=random.standard_normal((1, 1, {side}, {side}), "f"))
    varying = ortboot.session(model, providers=cuda, varying_shapes=True)
    if free_memory(0) < {gigabytes} * 2**30:
        answer(None)
    else:
        expected = ortboot.session(model, providers=cuda).run(None, feed)
        try:
            varying._sess.rewritten.run(["y"], feed, None)
        except Exception:
            answer(difference(varying.run(None, feed), expected))
        else:
            answer("the rewritten model can run this size, so it shows nothing")
    """
    apart = run(host, ONE_CONV + textwrap.dedent(code))
    if apart is None:
        pytest.skip(f"it needs {gigabytes} GB of the GPU's memory")
    assert apart < 1e-5


def test_the_original_gets_the_memory_that_the_rewritten_model_has_taken(host):
    code = """
    import contextlib
    from ortboot._tune.stream import free_memory
    model = one_conv(64, 3, "ReduceMax <axes = [1]> (p)")
    sess = ortboot.session(model, varying_shapes=True)
    sess.run(None, dict(x=numpy.ones((1, 1, 9, 9), "f")))
    at_first = free_memory(0)
    sess.run(None, dict(x=numpy.ones((1, 1, 1000, 1000), "f")))
    taken = at_first - free_memory(0)
    with contextlib.suppress(Exception):  # This is smaller than the kernel, and fails in both.
        sess.run(None, dict(x=numpy.ones((1, 1, 1, 1), "f")))
    answer([taken, at_first - free_memory(0)])
    """
    taken, kept = run(host, ONE_CONV + textwrap.dedent(code))
    assert taken > 2**30 and kept < taken / 4


def test_custom_operators_and_weights_in_another_file(host):
    """A copy of the options has no custom operators, so the rewritten model gets the caller's."""
    code = """
    import onnxruntime_extensions, os
    model = onnx.load_from_string(one_conv(4, 3))
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    upper = onnx.helper.make_node("StringUpper", ["text"], ["upper"], domain="ai.onnx.contrib")
    model.graph.node.append(upper)
    for values, name in ((model.graph.input, "text"), (model.graph.output, "upper")):
        values.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.STRING, [1]))
    os.mkdir("apart")
    onnx.save(model, "apart/model.onnx", save_as_external_data=True, size_threshold=0)

    options = ortboot.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    sess = ortboot.session("apart/model.onnx", options, varying_shapes=True)
    feed = dict(x=random.standard_normal((1, 1, 30, 40), "f"), text=numpy.array(["a"]))
    outputs = sess._sess.rewritten.run(["y", "upper"], feed, None)
    answer(difference(outputs, ortboot.session("apart/model.onnx", options).run(None, feed)))
    """
    assert run(host, ONE_CONV + textwrap.dedent(code)) < 0.003


def test_tune_keeps_its_graph_and_serves_other_shapes(host):
    code = f"""
    import ortboot._tune.tuner
    ortboot._tune.tuner._WORTHWHILE = 0  # On a GPU that other tests share, any graph can seem slow.
    feeds = [dict(input=random.standard_normal((1, 3, side, side), "f")) for side in (48, 72)]
    fast = ortboot.tune({CONV!r}, feeds[0], varying_shapes=True)
    assert fast.tuning[0].graph and is_rewritten(fast.session), fast.tuning
    plain = ortboot.session({CONV!r})
    answer(max(difference(fast.run(None, feed), plain.run(None, feed)) for feed in feeds))
    """
    assert run(host, code) < 0.003


def test_rapidocr_reads_the_same_words(host):
    client = [SUPPORT / "clients.py", "rapidocr"]
    plain = host.answer("-m", "ortboot", "run", "--require-gpu", *client)
    host.env["PYTHONWARNINGS"] = "error:New input shapes stay slow"
    varying = host.answer("-m", "ortboot", "run", "--require-gpu", "--varying-shapes", *client)
    assert varying["providers"] == ["CUDAExecutionProvider"]
    texts = [" ".join(answer["result"]) for answer in (plain, varying)]
    assert difflib.SequenceMatcher(None, *texts, autojunk=False).ratio() > 0.95
