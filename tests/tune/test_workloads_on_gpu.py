"""tune() with no examples on a real GPU: real models' own results, and the choice of a path."""

import difflib
import textwrap

import pytest
from machine import CONV, PROJECT, SUPPORT

pytestmark = pytest.mark.gpu
START = """\
import numpy, onnx, ortboot, time, warnings
from ortboot._models import difference
from ortboot._session.varying import pair_of
from varying_inputs import REAL_WORKLOADS
warnings.filterwarnings("ignore", "Much of the work")
warnings.filterwarnings("error", "New input shapes stay slow|Work stays on the CPU")
ortboot.set_default_logger_severity(3)
random = numpy.random.default_rng(0)

def three_ways(path, **options):
    "The CPU, plain CUDA, and tune()'s rewritten model alone, each as a function of a feed."
    cpu = ortboot.session(path, providers=["CPUExecutionProvider"])
    plain = ortboot.session(path, provider_options=[options])
    rewritten = pair_of(ortboot.tune(path, provider_options=[options])).rewritten
    names = [cpu.get_outputs()[0].name]
    sessions = cpu, plain, rewritten
    return [lambda feed, sess=sess: sess.run(names, feed, None)[0] for sess in sessions]

def parse(text, **shapes):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g ' + text)
    for name, shape in shapes.items():
        array = random.standard_normal(shape, "float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model.SerializeToString()
"""


def run(host, code):
    host.path.append(PROJECT / "tools")
    return host.run(START + textwrap.dedent(code))


def test_minilm_in_int8_finds_the_same_neighbours_and_gets_no_warning(host):
    """Each text is one of 32, with a random share of its tokens replaced."""
    code = """
    path = REAL_WORKLOADS["minilm8"].path(".")
    ids = numpy.tile(random.integers(2000, 12000, (32, 24)), (8, 1))
    replaced = random.random(ids.shape) < random.random((len(ids), 1)) * 0.6
    ids[replaced] = random.integers(2000, 12000, replaced.sum())

    def neighbours(way):
        feeds = [
            dict(input_ids=batch, attention_mask=0 * batch + 1, token_type_ids=0 * batch)
            for batch in numpy.split(ids, 32)
        ]
        vectors = numpy.concatenate([way(feed).mean(1) for feed in feeds])
        vectors /= numpy.linalg.norm(vectors, axis=1, keepdims=True)
        return (vectors @ vectors.T - 2 * numpy.eye(len(ids))).argmax(1)

    cpu, plain, ours = map(neighbours, three_ways(path))
    warnings.simplefilter("error", ortboot.OrtbootWarning)
    ortboot.verify(ortboot.tune(path))
    answer([float(numpy.mean(found == cpu)) for found in (plain, ours)])
    """
    plain, ours = run(host, code)
    print(f"The CPU's neighbour: {plain:.1%} on plain CUDA, {ours:.1%} rewritten")
    assert ours > 0.8 and ours >= plain - 0.05


@pytest.mark.parametrize("name", ["piper", "kokoro8", "kokoro"])
def test_speech_has_the_same_length_and_sound(host, name):
    """Rounding moves each phase, so the sound is compared by its level in 20 bands."""
    code = f"""
    workload = REAL_WORKLOADS[{name!r}]
    try:
        ways = three_ways(workload.path("."))
        ways[1](workload.feed(workload.sizes[0]))
    except Exception as error:
        if "cudnn" not in str(error).lower():
            raise
        answer(None)  # A trimmed cuDNN may have no recurrent layers.
        sys.exit()

    def levels(audio):
        frames = audio.ravel()[: audio.size // 600 * 600].reshape(-1, 600) * numpy.hanning(600)
        power = abs(numpy.fft.rfft(frames))[:, :300] ** 2
        return 10 * numpy.log10(1e-4 + power.reshape(-1, 20, 15).sum(2)).mean(0)

    lengths, decibels = [], []
    for size in workload.sizes[::3]:
        cpu, *others = (way(workload.feed(size)) for way in ways)
        lengths.append([abs(audio.size / cpu.size - 1) for audio in others])
        decibels.append([abs(levels(audio) - levels(cpu)).mean() for audio in others])
    same_length = (numpy.array(lengths) == 0).sum(0)
    answer([same_length.tolist(), numpy.max(lengths, 0).tolist(), numpy.mean(decibels, 0).tolist()])
    """
    result = run(host, code)
    if result is None:
        pytest.skip("plain CUDA cannot run it here")
    print("Same length, furthest length, dB; each for plain CUDA and rewritten:", result)
    same_length, furthest, decibels = result
    assert same_length[1] >= same_length[0] - 2 and furthest[1] <= furthest[0] + 0.02
    assert decibels[1] <= 2 * decibels[0] + 0.5


def test_rapidocr_reads_the_same_words(host):
    client = [SUPPORT / "clients.py", "rapidocr"]
    plain = host.answer("-m", "ortboot", "run", "--require-gpu", *client)
    host.env["PYTHONWARNINGS"] = "error:New input shapes stay slow"
    tuned = host.answer("-m", "ortboot", "run", "--tune", *client)
    assert tuned["providers"] == ["CUDAExecutionProvider"]
    texts = [" ".join(answer["result"]) for answer in (plain, tuned)]
    assert difflib.SequenceMatcher(None, *texts, autojunk=False).ratio() > 0.95


def test_kokoro_onnx_takes_a_tuned_session(host):
    pytest.importorskip("kokoro_onnx")
    code = """
    from kokoro_onnx import Kokoro
    voice = numpy.zeros((510, 1, 256), "float32")
    numpy.savez("voices.npz", flat=voice)
    speaker = Kokoro.from_session(ortboot.tune(REAL_WORKLOADS["kokoro8"].path(".")), "voices.npz")
    audio, _ = speaker.create("halo", voice, is_phonemes=True, trim=False)
    answer(audio.size)
    """
    assert run(host, code) > 1000


def test_onnxruntime_keeps_as_many_plans_as_the_chooser_counts_on(host):
    code = """
    from ortboot._session.varying import _plans_kept
    workload = REAL_WORKLOADS["rec"]
    sess = ortboot.session(workload.path("."))
    def median_seconds(feeds):
        times = []
        for feed in feeds:
            start = time.perf_counter()
            sess.run(None, feed)
            times.append(time.perf_counter() - start)
        return float(numpy.median(times))
    feeds = [workload.feed(size) for size in workload.sizes[: _plans_kept()]]
    answer([median_seconds(feeds), median_seconds(feeds * 3)])
    """
    planning, planned = run(host, code)
    assert planned < planning / 3


def test_a_shape_that_keeps_coming_moves_and_a_nan_spoils_the_same_on_both_paths(host):
    """The rewritten model is held up, since on a GPU that other tests share, times say little."""
    code = """
    workload = REAL_WORKLOADS["rec"]
    plain, sess = ortboot.session(workload.path(".")), ortboot.tune(workload.path("."))
    pair = pair_of(sess)
    on_rewritten = pair._on_rewritten
    pair._on_rewritten = lambda *arguments: time.sleep(0.05) or on_rewritten(*arguments)
    good = workload.feed(320)
    bad = dict(x=good["x"].copy())
    bad["x"][0, 1, 20, 20] = numpy.nan

    apart, moved = [], []
    for _ in range(2):
        moved.append([one.shapes for one in sess.tuning[1:]])
        apart += [difference(sess.run(None, feed), plain.run(None, feed)) for feed in (good, bad)]
        for _ in range(40):
            sess.run(None, good)
    answer([moved, max(apart)])
    """
    moved, apart = run(host, code)
    assert moved == [[], [{"x": [6, 3, 48, 320]}]] and apart < 0.01


def test_io_binding_on_the_gpu_on_both_paths(host):
    code = f"""
    plain, sess = ortboot.session({CONV!r}), ortboot.tune({CONV!r})
    binding = ortboot.IOBinding(sess)
    binding.bind_output(sess.get_outputs()[0].name, "cuda")
    apart = []
    for on_original in (False, True, False, True):
        pair_of(sess).pinned[None] = on_original
        x = random.standard_normal((2, 3, 40, 48), "float32")
        binding.bind_ortvalue_input("input", ortboot.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
        sess.run_with_iobinding(binding)
        apart.append(difference(binding.copy_outputs_to_cpu(), plain.run(None, dict(input=x))))
    answer(max(apart))
    """
    assert run(host, code) < 0.003


def test_a_graph_has_the_providers_options(host):
    code = """
    from ortboot._tune import tuner
    tuner._WORTHWHILE = 0  # On a GPU that other tests share, any graph can seem slow.
    model = parse("(float[n, 512] x) => (float[] y) { y = MatMul(x, w) }", w=(512, 512))
    feed = dict(x=random.standard_normal((64, 512), "float32"))
    sess = ortboot.tune(model, feed, provider_options=[dict(use_tf32=0)], max_graphs=1)
    assert sess.tuning[0].graph, sess.tuning
    cpu = ortboot.session(model, providers=["CPUExecutionProvider"])
    answer(difference(sess.run(None, feed), cpu.run(None, feed)))
    """
    assert run(host, code) < 1e-5  # TF32 would be 30 times as far off.


@pytest.mark.parametrize("last", ["z = Exp(a)", "s = Shape(y) b = Exp(a) z = Reshape(b, s)"])
def test_an_input_that_is_unused_or_only_gives_its_shape(host, last):
    code = f"""
    from ortboot._tune import tuner
    tuner._WORTHWHILE = 0
    model = parse("(float[n, 6] x, float[6, n] y) => (float[] z) {{ a = Tanh(x) {last} }}")
    def feed():
        return dict(x=random.random((4, 6), "float32"), y=random.random((6, 4), "float32"))
    sess, other = ortboot.tune(model, feed(), max_graphs=1), feed()
    assert sess.tuning[0].graph, sess.tuning
    answer(difference(sess.run(None, other), sess.session.run(None, other)))
    """
    assert run(host, code) < 1e-6
