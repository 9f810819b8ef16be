"""tune() with no examples, on trained models, against the CPU and against the other ways to CUDA.

    python benchmarks/workloads.py [shapes] [streams] [pages] [memory] [--only NAME,...]
    python benchmarks/workloads.py examples --other CHECKOUT

It needs the gpu-test extra, and Linux. A model that cannot be had or cannot run is left out, with
a line that says so. The last table has the worst figure of each kind.
"""

import argparse
import difflib
import functools
import importlib.util
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import fresh  # noqa: F401  # It puts tools/ on the path.
import numpy
import streams
import tables
import tuning
from tuning import in_turn, ms
from varying_inputs import REAL_WORKLOADS

import ortboot
from ortboot import _models
from ortboot._session.varying import pair_of
from ortboot._session.varying.chooser import Chooser
from ortboot._tune.stream import free_memory

WAYS = ("CPU", "CUDA", "tune()")
NEW_SHAPES = 9  # Beside the first, which starts a session up. A slow way stops after three.
SLOW_MS = 1000
WARM_UP = 200  # Runs at one shape, or as many as take the seconds below.
WARM_UP_SECONDS = 3
FOR_STREAMS = ("rec", "det", "piper", "minilm8", "kokoro")  # The others have one way, or take long.
TURN = 20  # Runs of a stream, after which the next session has its turn.


def table_with_mean(headings, rows):
    columns = list(zip(*rows, strict=True))[1:]
    rows = [*rows, ["Geometric mean", *map(statistics.geometric_mean, columns)]]
    tables.show(headings, [[title, *(f"{n:.3g}" for n in figures)] for title, *figures in rows])


def with_cost(make, path):
    """A session, with the seconds that it took to make and the MB that it holds on the GPU."""
    free = free_memory(0)
    start = time.perf_counter()
    sess = make(path)
    return sess, [time.perf_counter() - start, (free - free_memory(0)) / 2**20]


def forget_times(sess):
    """As a new session from tune(), which would take seconds to make."""
    pair = pair_of(sess)
    if pair and pair.chooser:
        pair.chooser = Chooser(pair.chooser._most_plans)


def time_shapes(workload, seconds):
    """The median ms of each way at new shapes. For the two on the GPU: at one shape, and cost."""
    path = workload.path(".")
    plain, plain_cost = with_cost(ortboot.session, path)
    tuned, tuned_cost = with_cost(ortboot.tune, path)
    sessions = [ortboot.session(path, providers=["CPUExecutionProvider"]), plain, tuned]
    sizes = random.Random(0).sample(workload.sizes, 1 + NEW_SHAPES)
    first, *feeds = map(workload.feed, sizes)

    at_new_shapes = []
    for sess in sessions:
        sess.run(None, first)
        times = [ms(functools.partial(sess.run, None, feed)) for feed in feeds[:3]]
        if min(times) < SLOW_MS:
            times += [ms(functools.partial(sess.run, None, feed)) for feed in feeds[3:]]
        at_new_shapes.append(statistics.median(times))

    runs = [functools.partial(sess.run, None, first) for sess in sessions[1:]]
    for _ in range(min(WARM_UP, round(1000 * WARM_UP_SECONDS / at_new_shapes[-1]))):
        runs[-1]()
    each = 5 if at_new_shapes[1] < SLOW_MS else 1
    at_one_shape = in_turn(seconds, *runs, each=each, fewest=3 * each)
    print(workload.title, at_new_shapes, at_one_shape, *tuned.tuning, sep="\n  ", file=sys.stderr)
    return at_new_shapes, at_one_shape, plain_cost + tuned_cost


def each_that_runs(workloads, measure):
    results = {}
    for workload in workloads:
        try:
            results[workload.title] = measure(workload)
        except Exception as error:
            print(f"{workload.title} is left out: {error!r:.300}\n", flush=True)
    if not results:
        sys.exit("No model could be measured.")
    return results


def measure_shapes(workloads, seconds):
    first = ortboot.session(_models.CONV)  # It starts CUDA, which is no model's cost.
    first.run(None, tuning.example(first, (1, 3, 32, 32)))
    results = each_that_runs(workloads, functools.partial(time_shapes, seconds=seconds))
    costs = [[title, *(f"{n:.4g}" for n in cost)] for title, (_, _, cost) in results.items()]
    tables.show(["To make a session", "CUDA: s", "GPU, MB", "tune(): s", "GPU, MB"], costs)

    rows = []
    for title, ((cpu, plain, tuned), (plain_at_one, tuned_at_one), _) in results.items():
        at_one = [plain_at_one, tuned_at_one, tuned_at_one / plain_at_one]
        rows.append([title, cpu, plain, tuned, cpu / tuned, *at_one])
    headings = [f"onnxruntime {ortboot.__version__}, ms at a new shape", *WAYS, "Gain on the CPU"]
    table_with_mean([*headings, "One shape: CUDA", "tune()", "Ratio"], rows)

    gains = [row[4] for row in rows]
    figures = {
        "A new shape at each run, gain on the CPU: the worst model": min(gains),
        "The same: geometric mean": statistics.geometric_mean(gains),
        "One shape, over session()'s time: the worst model": max(row[-1] for row in rows),
    }
    return figures, {title: at_new_shapes for title, (at_new_shapes, _, _) in results.items()}


def total_ms(plain, rewritten, tuned, feeds):
    """They take turns. The plain session stops once it is sure to be slower than the rewritten."""

    def time_of(sess, these):
        return sum(ms(functools.partial(sess.run, None, feed)) for feed in these)

    plain_ms = rewritten_ms = tuned_ms = 0
    for start in range(0, len(feeds), TURN):
        these = feeds[start : start + TURN]
        rewritten_ms += time_of(rewritten, these)
        tuned_ms += time_of(tuned, these)
        if plain_ms < 1.5 * rewritten_ms * len(feeds) / (start + len(these)):
            plain_ms += time_of(plain, these)
        else:
            plain_ms = math.inf
    return plain_ms, rewritten_ms, tuned_ms


def defeating(sess, feeds, count):
    """A stream that leaves each shape as soon as this session has planned it."""
    forget_times(sess)
    pair = pair_of(sess)
    stream = []
    shape = 0
    for _ in range(count):
        stream.append(shape)
        sess.run(None, feeds[shape % len(feeds)])
        shape += pair._last_chosen is pair.original
    return stream


def time_streams(workload, seconds):
    """For each stream, the total time of tune() over that of the better of the other two."""
    path = workload.path(".")
    sessions = [ortboot.session(path), ortboot.session(path, varying_shapes=True)]
    sessions.append(ortboot.tune(path))
    *feeds, spare = map(workload.feed, workload.sizes)
    for sess in (*sessions[:2], pair_of(sessions[2]).original, sessions[2]):
        sess.run([one.name for one in sessions[0].get_outputs()], spare, None)
    one_run = min(ms(functools.partial(sessions[1].run, None, spare)) for _ in range(5))
    count = min(2000, round(1000 * seconds / one_run))

    # Those with few shapes come first, and each has its own. No plan is then left for any of them.
    all_streams = {
        "Two in turn": streams.in_turn(2, count),
        **{f"Runs of {n:,}": streams.in_spells(n, count) for n in (1000, 100)},
        "3 hot among many": streams.hot_among_many(3, count, many=len(feeds)),
        "Runs of 10": streams.in_spells(10, count),
        "Built to defeat it": None,
    }
    ratios = {}
    for name, stream in all_streams.items():
        stream = stream or defeating(sessions[2], feeds, count)
        forget_times(sessions[2])
        plain, rewritten, tuned = total_ms(*sessions, [feeds[n % len(feeds)] for n in stream])
        ratios[name] = tuned / min(plain, rewritten)
        used = (max(stream) + 1) % len(feeds)
        feeds = feeds[used:] + feeds[:used]
    print(workload.title, ratios, file=sys.stderr)
    return count, ratios


def measure_streams(workloads, seconds):
    results = each_that_runs(workloads, functools.partial(time_streams, seconds=seconds))
    all_ratios = [list(ratios.values()) for _, ratios in results.values()]
    rows = [
        [title, count, *(f"{ratio:.2f}" for ratio in ratios.values())]
        for title, (count, ratios) in results.items()
    ]
    _, first = next(iter(results.values()))
    tables.show(["Total time, over the better way's", "Runs", *first], rows)
    return {
        "A stream of shapes: the worst": max(max(ratios[:-1]) for ratios in all_ratios),
        "A stream that is built to defeat the choice": max(ratios[-1] for ratios in all_ratios),
    }


def read_pages(place, *launcher):
    command = [sys.executable, *launcher, Path(__file__).with_name("pages.py"), place]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure_pages():
    run = ["-m", "ortboot", "run", "--require-gpu"]
    results = {"CPU": read_pages("cpu"), "CUDA": read_pages("cuda", *run)}
    flags = ["--varying-shapes", "--tune"]
    for flag in (*flags, *reversed(flags), *flags):  # Two processes can differ by a tenth.
        result = read_pages("cuda", *run, flag)
        results[flag] = min(result, results.get(flag, result))

    cpu_ms, _, cpu_words = results["CPU"]
    rows = []
    for title, (page_ms, models_ms, words) in results.items():
        same = difflib.SequenceMatcher(None, cpu_words, words, autojunk=False).ratio()
        times = [f"{page_ms:,.0f}", f"{models_ms:,.0f}", f"{cpu_ms / page_ms:.2f}"]
        rows.append([title, *times, f"{same:.1%}"])
    headings = ["ms a page", "In the models", "Gain on the CPU", "Words as on the CPU"]
    tables.show(["RapidOCR", *headings], rows)
    times = [results[way][0] for way in ("CPU", "CUDA", "--tune")]
    return {"RapidOCR, gain on the CPU": cpu_ms / times[-1]}, {"RapidOCR, a page": times}


def host_megabytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


def measure_memory(count):
    """PP-OCR's recognition. One shape in 500 comes often enough to move to the original."""
    sess = ortboot.tune(REAL_WORKLOADS["rec"].path("."))
    sizes = [(batch, width) for width in range(64, 64 + count // 8) for batch in range(1, 9)]

    def run(size, times):
        feed = {"x": numpy.zeros((size[0], 3, 48, size[1]), "float32")}
        for _ in range(times):
            sess.run(None, feed)

    run(sizes.pop(), WARM_UP)
    free, held = free_memory(0), host_megabytes()
    random.Random(0).shuffle(sizes)
    rows = []
    for number, size in enumerate(sizes, 2):
        run(size, 1 if number % 500 else WARM_UP)
        if number % (count // 10) == 0:
            gained = (free - free_memory(0)) / 2**20, host_megabytes() - held
            rows.append([number, *map(round, gained)])
            print(rows[-1], file=sys.stderr)
    tables.show(["Shapes, after the largest", "GPU, MB gained", "Host, MB gained"], rows)
    return {
        f"MB gained over {count:,} shapes: GPU": rows[-1][1],
        "The same: host": rows[-1][2],
    }


def release_in(checkout):
    """Another release of ortboot, imported beside this one."""
    spec = importlib.util.spec_from_file_location("baseline", Path(checkout, "ortboot/__init__.py"))
    sys.modules["baseline"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def measure_examples(other, seconds):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for title, model, shape in tuning.cases(folder)[:6]:
            feed = tuning.example(ortboot.session(model), shape)
            runs = [
                functools.partial(one.tune(model, feed).run, None, feed) for one in (other, ortboot)
            ]
            theirs, ours = in_turn(seconds, *runs)
            their_rate, our_rate = tuning.throughputs(8, seconds, *runs)
            rows.append([title, theirs, ours, ours / theirs, their_rate / our_rate])
    headings = ["With an example", "The other checkout, ms", "This, ms", "Ratio", "On 8 threads"]
    table_with_mean(headings, rows)
    return {
        "With examples, over the other checkout's time: the worst": max(row[3] for row in rows),
        "The same, on eight threads": max(row[4] for row in rows),
    }


def draw(results, path):
    """Each workload has a scale of its own, since their times lie far apart."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 0.6 + 0.62 * len(results)), layout="constrained")
    all_axes = figure.subplots(len(results), squeeze=False)[:, 0]
    for axes, (title, times) in zip(all_axes, results.items(), strict=True):
        bars = axes.barh(WAYS, times, color=("#8a94a0", "#c0792a", "#2a7f3f"))
        labels = [f"{value:,.{1 if value < 20 else 0}f} ms" for value in times]
        axes.bar_label(bars, labels, padding=3, fontsize="small")
        axes.set_ylabel(title, rotation=0, horizontalalignment="right", verticalalignment="center")
        axes.set(xticks=[], yticks=[], xlim=(0, 1.15 * max(times)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.legend(bars, WAYS, frameon=False, loc="outside upper center", ncols=3)
    figure.supxlabel("median time where each run has a new shape", fontsize="medium")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["shapes", "streams", "pages", "memory"])
    parser.add_argument("--only", metavar="NAME,...", help=", ".join(REAL_WORKLOADS))
    parser.add_argument("--other", type=Path, metavar="CHECKOUT", help='for "examples"')
    parser.add_argument("--seconds", type=float, default=1.0, help="for one shape of one model")
    parser.add_argument("--stream-seconds", type=float, default=3.0, help="for one way of one")
    parser.add_argument("--shapes", type=int, default=10_000, help='for "memory"')
    parser.add_argument("--chart", metavar="FILE")
    options = parser.parse_args()
    ortboot.set_default_logger_severity(3)
    warnings.filterwarnings("ignore", "Much of the work")
    # A model that is not rewritten must not be timed as if it were.
    warnings.filterwarnings("error", "New input shapes stay slow|Work stays on the CPU")

    def chosen(default):
        names = options.only.split(",") if options.only else default
        return [REAL_WORKLOADS[name] for name in names]

    figures = {}
    bars = {}
    if "pages" in options.parts:  # First, while this process holds nothing on the GPU.
        figures, bars = measure_pages()
    if "memory" in options.parts:
        figures |= measure_memory(options.shapes)
    if "shapes" in options.parts:
        more_figures, more_bars = measure_shapes(chosen(REAL_WORKLOADS), options.seconds)
        figures |= more_figures
        bars |= more_bars
    if "streams" in options.parts:
        figures |= measure_streams(chosen(FOR_STREAMS), options.stream_seconds)
    if "examples" in options.parts:
        figures |= measure_examples(release_in(options.other), options.seconds)

    rows = [[what, f"{figure:.3g}"] for what, figure in figures.items()]
    tables.show(["What", f"onnxruntime {ortboot.__version__}"], rows)
    if options.chart:
        draw(bars, options.chart)


if __name__ == "__main__":
    main()
