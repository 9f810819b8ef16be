"""varying_shapes=True against session() and the CPU, where each run has a new shape.

    python benchmarks/varying.py [models] [pages] [memory] [weights] [rewrite] [--chart FILE]
    python benchmarks/varying.py beside --other CHECKOUT

It needs the gpu-test extra, and Linux. "rewrite" alone needs no GPU.
"""

import argparse
import contextlib
import difflib
import functools
import importlib
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import fresh  # noqa: F401  # It puts tools/ on the path.
import models
import numpy
import onnx
import tables
from tuning import in_turn, ms
from varying_inputs import WORKLOADS, page

import ortboot
from ortboot._rewrite import files, rewrite
from ortboot._tune.stream import free_memory

WAYS = ("CPU", "CUDA", "varying_shapes=True")
PAGES = 8
ROUNDS = 2
SIZES = 1000


def in_fresh_process(function, *arguments, launcher=()):
    """What a function of this file returns there."""
    code = f"import json, varying; print(json.dumps(varying.{function.__name__}(*{arguments!r})))"
    command = [*launcher, sys.executable, "-c", code]
    done = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def time_model(workload, folder, seconds):
    """The median ms of each way at new shapes, and of the two on the GPU at one shape."""
    path = workload.path(folder)
    sessions = [
        ortboot.session(path, providers=["CPUExecutionProvider"]),
        ortboot.session(path),
        ortboot.session(path, varying_shapes=True),
    ]
    feeds = [workload.feed(size) for size in workload.sizes]
    random.Random(0).shuffle(feeds)

    at_new_shapes = []
    for sess in sessions:
        sess.run(None, feeds[0])
        times = [ms(functools.partial(sess.run, None, feed)) for feed in feeds[1:]]
        at_new_shapes.append(statistics.median(times))
    runs = [functools.partial(sess.run, None, feeds[0]) for sess in sessions[1:]]
    return at_new_shapes, in_turn(seconds, *runs)


def table_with_mean(headings, rows):
    columns = list(zip(*rows, strict=True))[1:]
    rows = [*rows, ["Geometric mean", *map(statistics.geometric_mean, columns)]]
    tables.show(headings, [[title, *(f"{n:.3g}" for n in figures)] for title, *figures in rows])


def measure_models(folder, seconds):
    results = {one.title: time_model(one, folder, seconds) for one in WORKLOADS}
    rows = []
    for title, ((cpu, plain, varying), (plain_at_one, varying_at_one)) in results.items():
        at_one = [plain_at_one, varying_at_one, varying_at_one / plain_at_one]
        rows.append([title, cpu, plain, varying, plain / varying, cpu / varying, *at_one])

    headings = [f"onnxruntime {ortboot.__version__}, ms at a new shape", *WAYS]
    headings += ["Gain", "Gain on the CPU", "One shape: CUDA", "varying", "Ratio"]
    table_with_mean(headings, rows)
    return {title: at_new_shapes for title, (at_new_shapes, _) in results.items()}


@contextlib.contextmanager
def ortboot_of(checkout):
    """The ortboot of another checkout, in this process, so that the two can take turns."""
    ours = {name: module for name, module in sys.modules.items() if name.startswith("ortboot")}
    for name in ours:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    try:
        other = importlib.import_module("ortboot")
        assert Path(other.__file__).is_relative_to(checkout)
        yield other
    finally:
        del sys.path[0]
        for name in [name for name in sys.modules if name.startswith("ortboot")]:
            del sys.modules[name]
        sys.modules.update(ours)


def time_beside(workload, folder, checkout):
    """The median ms at a new shape: the other checkout's, ours, and ours with given options."""
    path = workload.path(folder)
    feeds = [workload.feed(size) for size in workload.sizes]
    times = [[], [], []]
    for seed in range(ROUNDS):  # With new sessions, for which each shape is new again.
        with ortboot_of(checkout) as other:
            sessions = [other.session(path, varying_shapes=True)]
        sessions.append(ortboot.session(path, varying_shapes=True))
        sessions.append(ortboot.session(path, ortboot.SessionOptions(), varying_shapes=True))

        chance = random.Random(seed)
        chance.shuffle(feeds)
        for sess in sessions:
            sess.run(None, feeds[0])
        for feed in feeds[1:]:
            for sess, these in chance.sample([*zip(sessions, times, strict=True)], len(times)):
                these.append(ms(functools.partial(sess.run, None, feed)))
    return map(statistics.median, times)


def measure_beside(folder, checkout):
    rows = []
    for workload in WORKLOADS:
        other, ours, with_options = time_beside(workload, folder, checkout)
        rows.append([workload.title, other, ours, ours / other, with_options / other])
    headings = [f"onnxruntime {ortboot.__version__}, ms at a new shape", checkout.name, "This"]
    table_with_mean([*headings, "Ratio", "With SessionOptions"], rows)


def cost_of_session(index, folder, varying_shapes):
    """The ms to make a second session of a model, and the MB that it holds on the GPU."""
    path = WORKLOADS[index].path(folder)
    sessions = [ortboot.session(path, varying_shapes=varying_shapes)]  # This one starts CUDA.
    free = free_memory(0)
    taken = ms(lambda: sessions.append(ortboot.session(path, varying_shapes=varying_shapes)))
    return taken, (free - free_memory(0)) / 2**20


def measure_weights(folder):
    rows = []
    for index, workload in enumerate(WORKLOADS):
        figures = [Path(workload.path(folder)).stat().st_size / 2**20]
        for varying_shapes in (False, True):
            figures += in_fresh_process(cost_of_session, index, folder, varying_shapes)
        rows.append([workload.title, *(f"{figure:,.0f}" for figure in figures)])
    tables.show(["Model", "File, MB", "CUDA: ms", "MB", "varying: ms", "MB"], rows)


def read_pages(use_cuda):
    """RapidOCR, which knows nothing of ortboot. Returns the median ms a page, and the words."""
    from rapidocr import RapidOCR

    params = {"EngineConfig.onnxruntime.use_cuda": use_cuda, "Global.log_level": "error"}
    engine = RapidOCR(params=params)
    times, words = [], []
    for seed in range(1 + PAGES):
        image = page(760 + 37 * seed, 1100 - 41 * seed, seed)
        start = time.perf_counter()
        words += " ".join(engine(image).txts).split()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[1:]), words


def measure_pages():
    run = [sys.executable, "-m", "ortboot", "run", "--require-gpu"]
    results = [
        in_fresh_process(read_pages, False),
        in_fresh_process(read_pages, True, launcher=run),
        in_fresh_process(read_pages, True, launcher=[*run, "--varying-shapes"]),
    ]
    cpu_ms, cpu_words = results[0]
    rows = []
    for title, (page_ms, words) in zip(("CPU", "CUDA", "--varying-shapes"), results, strict=True):
        same = difflib.SequenceMatcher(None, cpu_words, words, autojunk=False).ratio()
        rows.append([title, f"{page_ms:,.0f}", f"{cpu_ms / page_ms:.2f}", f"{same:.1%}"])
    tables.show(["RapidOCR", "ms a page", "Gain on the CPU", "Words as on the CPU"], rows)
    return {"RapidOCR, a page": [page_ms for page_ms, _ in results]}


def host_megabytes(field):
    """From the process's status: "VmRSS" is what it holds now, and "VmHWM" the most so far."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def memory_over_sizes():
    """The MB that the GPU and the host have gained since the largest size, at each tenth."""
    sess = ortboot.session(models.pp_ocr("det"), varying_shapes=True)
    sides = range(32, 1025, 32)
    sizes = [(height, width) for height in sides for width in sides]
    largest = sizes.pop()

    def run(size):
        sess.run(None, {"x": numpy.zeros((1, 3, *size), "float32")})

    run(largest)
    free, held = free_memory(0), host_megabytes("VmRSS")
    rows = []
    for count, size in enumerate(random.Random(0).sample(sizes, SIZES), 1):
        run(size)
        if count % (SIZES // 10) == 0:
            gained = (free - free_memory(0)) / 2**20, host_megabytes("VmRSS") - held
            rows.append([count, *map(round, gained)])
    return rows


def measure_memory():
    rows = in_fresh_process(memory_over_sizes)
    tables.show(["Sizes after the largest", "GPU, MB gained", "Host, MB gained"], rows)


def save_blocks(path, blocks, channels):
    """Each block has a 3 by 3 convolution with a Relu, and a 1 by 1 convolution."""
    g = models.Graph()
    x = "input"
    for _ in range(blocks):
        x = g.conv(g("Relu", g.conv(x, channels, channels, 3)), channels, channels, 1)
    shape = ["batch", channels, "height", "width"]
    g.save(path, onnx.TensorProto.FLOAT, shape, shape)


def cost_of_rewrite(path):
    """The ms from the file to the rewritten bytes, and the MB that this adds at its peak."""
    before = host_megabytes("VmRSS")
    start = time.perf_counter()
    model = files.load(path)
    assert rewrite(model)
    model.SerializeToString()
    return (time.perf_counter() - start) * 1000, host_megabytes("VmHWM") - before


def measure_rewrite(folder):
    rows = []
    for blocks, channels in ((30, 128), (300, 128), (30, 405)):
        path = Path(folder, "blocks.onnx")
        save_blocks(path, blocks, channels)
        samples = [in_fresh_process(cost_of_rewrite, str(path)) for _ in range(5)]
        figures = [path.stat().st_size / 2**20, *numpy.median(samples, axis=0)]
        rows.append([2 * blocks, *(f"{figure:,.0f}" for figure in figures)])
    tables.show(["Convolutions", "File, MB", "Rewrite, ms", "Peak, MB"], rows)


def draw(results, path, ways=WAYS):
    """Each workload has a scale of its own, since their times lie far apart."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.6 + 0.75 * len(results)), layout="constrained")
    all_axes = figure.subplots(len(results), squeeze=False)[:, 0]
    for axes, (title, times) in zip(all_axes, results.items(), strict=True):
        bars = axes.barh(ways, times, color=("#8a94a0", "#c0792a", "#2a7f3f"))
        axes.bar_label(bars, [f"{value:,.0f} ms" for value in times], padding=3)
        axes.set_ylabel(title, rotation=0, horizontalalignment="right", verticalalignment="center")
        axes.set(xticks=[], yticks=[], xlim=(0, 1.15 * max(times)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(bars, ways, frameon=False, loc="outside upper center", ncols=3)
    figure.supxlabel("median time where each run has a new shape", fontsize="medium")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = ["models", "pages", "memory", "weights", "rewrite"]
    parser.add_argument("parts", nargs="*", default=parts)
    parser.add_argument("--other", type=Path, metavar="CHECKOUT", help='for "beside"')
    parser.add_argument("--seconds", type=float, default=2.0, help="for one shape of one model")
    parser.add_argument("--chart", metavar="FILE")
    options = parser.parse_args()

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        if "pages" in options.parts:
            results |= measure_pages()
        if "models" in options.parts:
            results |= measure_models(folder, options.seconds)
        if "memory" in options.parts:
            measure_memory()
        if "weights" in options.parts:
            measure_weights(folder)
        if "beside" in options.parts:
            measure_beside(folder, options.other.resolve())
        if "rewrite" in options.parts:
            measure_rewrite(folder)
    if options.chart:
        draw(results, options.chart)


# A model that is not rewritten must not be timed as if it were.
warnings.filterwarnings("error", "New input shapes stay slow")

if __name__ == "__main__":
    main()
