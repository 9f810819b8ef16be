"""varying_shapes=True on a real GPU: as near to the CPU's outputs as plain CUDA is."""

import difflib
import textwrap

import pytest
from machine import CONV, PROJECT, SUPPORT

pytestmark = [pytest.mark.gpu, pytest.mark.linux]
START = """\
import numpy, ortboot, warnings
from ortboot._models import difference
from ortboot._session.varying import is_rewritten
warnings.filterwarnings("error", "New input shapes stay slow")
ortboot.set_default_logger_severity(3)
random = numpy.random.default_rng(0)

def too_far(model, feeds, **options):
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
        if ours > 3 * usual + 0.001:
            found.append([usual, ours])
    return is_rewritten(varying), found
"""


def run(host, code):
    host.path.append(PROJECT / "benchmarks")
    return host.run(START + textwrap.dedent(code))


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_drawn_models(host, first):
    code = f"""
    import drawn_models
    faults = {{}}
    for seed in range({first}, {first} + 50):
        drawn = drawn_models.draw(seed)
        try:
            was_rewritten, found = too_far(drawn.model.SerializeToString(), drawn.feeds)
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


def test_a_nan_and_an_empty_batch(host):
    code = f"""
    sess = ortboot.session({CONV!r}, varying_shapes=True)
    image = random.standard_normal((1, 3, 40, 56), "float32")
    assert is_rewritten(sess) and numpy.isfinite(sess.run(None, dict(input=image))[0]).all()
    image[0, 1, 20, 20] = numpy.nan
    assert numpy.isnan(sess.run(None, dict(input=image))[0]).all()

    import drawn_models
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
        answer(True)
    """
    assert run(host, code)


def test_tune_keeps_its_graph_and_serves_other_shapes(host):
    code = f"""
    import ortboot._tune.trial
    ortboot._tune.trial._WORTHWHILE = 0  # On a GPU that other tests share, any graph can seem slow.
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
