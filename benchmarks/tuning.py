"""tune() against session().run() on 1 to 16 threads, and against a graph that is written by hand.

    python benchmarks/tuning.py [--seconds S] [--threads [N ...]] [--quick]

NumPy goes in and NumPy comes out. The ways take turns in one process. It needs onnx and rapidocr.
"""

import argparse
import functools
import itertools
import random
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fresh  # noqa: F401  # It puts tools/ on the path.
import models
import numpy
import tables

import ortboot
from ortboot import _models
from ortboot._tune.stream import free_memory

IMAGE = (1, 3, 224, 224)
THREADS = (2, 4, 8, 16)
ROUNDS = 3


def ms(call):
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def in_turn(seconds, *calls, each=10, fewest=20):
    """The median ms of each call. They take turns, `each` runs at a time."""
    times, end = [[] for _ in calls], time.perf_counter() + seconds
    for call in calls:
        call()
    while time.perf_counter() < end or len(times[0]) < fewest:
        for call, these in random.sample([*zip(calls, times, strict=True)], len(calls)):
            these.extend(ms(call) for _ in range(each))
    return [statistics.median(these) for these in times]


def example(sess, shape):
    argument, chance = sess.get_inputs()[0], numpy.random.default_rng(0)
    values = (
        chance.integers(0, 1000, shape) if "int" in argument.type else chance.random(shape, "f")
    )
    return {argument.name: values}


def by_hand(model, plain, feed):
    """onnxruntime's own CUDA graph, with IO binding, as its documentation has it."""
    ((name, array),), options = feed.items(), ortboot.SessionOptions()
    for dimension, size in zip(plain.get_inputs()[0].shape, array.shape, strict=True):
        if isinstance(dimension, str):
            options.add_free_dimension_override_by_name(dimension, size)
    sess = ortboot.session(model, options, provider_options=[{"enable_cuda_graph": "1"}])
    source, result = (
        ortboot.OrtValue.ortvalue_from_numpy(value, "cuda", 0)
        for value in (array, plain.run(None, feed)[0])
    )
    binding = sess.io_binding()
    binding.bind_ortvalue_input(name, source)
    binding.bind_ortvalue_output(sess.get_outputs()[0].name, result)

    def run():
        source.update_inplace(array)
        sess.run_with_iobinding(binding)
        return result.numpy()

    return run


def runs_a_second(pool, threads, call, seconds):
    """The throughput of so many threads, which start together and call as fast as they can."""
    barrier = threading.Barrier(threads)

    def work():
        barrier.wait()
        start = time.perf_counter()
        runs = 0
        while time.perf_counter() < start + seconds:
            call()
            runs += 1
        return start, time.perf_counter(), runs

    jobs = [pool.submit(work) for _ in range(threads)]
    starts, ends, runs = zip(*(job.result() for job in jobs), strict=True)
    return sum(runs) / (max(ends) - min(starts))


def throughputs(threads, seconds, *calls):
    """The median runs a second of each call. They take turns, after a round to warm up."""
    rates = {call: [] for call in calls}
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(1 + ROUNDS):
            for call in random.sample(calls, len(calls)):
                rates[call].append(runs_a_second(pool, threads, call, seconds / ROUNDS))
    return [statistics.median(rates[call][1:]) for call in calls]


class Contest:
    """One model at one shape, with a plain session and a tuned one."""

    def __init__(self, title, model, shape):
        self.model = model
        self.shape = shape
        self.plain = ortboot.session(model)
        self.feed = example(self.plain, shape)
        self.plain.run(None, self.feed)

        start = time.perf_counter()
        self.tuned = ortboot.tune(model, self.feed, varying_shapes=False)
        self.seconds_to_tune = time.perf_counter() - start
        self.title = title
        if not self.tuned.tuning[0].graph:
            self.title += f" ({self.tuned.tuning[0].reason})"

    def runner(self, sess):
        return functools.partial(sess.run, None, self.feed)

    def one_thread(self, seconds):
        """The figures for one thread, by their headings."""
        calls = {
            "plain": self.runner(self.plain),
            "tuned": self.runner(self.tuned),
            "by hand": by_hand(self.model, self.plain, self.feed),
        }
        figures = dict(zip(calls, in_turn(seconds, *calls.values()), strict=True))
        figures["gain"] = figures["plain"] / figures["tuned"]
        figures["difference"] = _models.difference(calls["tuned"](), calls["plain"]())
        return figures

    def many_threads(self, threads, seconds):
        """The plain runs a second; and over those, the tuned ones and another plain session's."""
        sessions = (self.plain, self.tuned, self.tuned.session)
        plain, tuned, equal = throughputs(threads, seconds, *map(self.runner, sessions))
        return plain, tuned / plain, equal / plain

    def untuned_shape(self, seconds):
        """The speed at a shape that was not tuned, over the plain session's."""
        feed = example(self.plain, (self.shape[0] + 1, *self.shape[1:]))
        plain, tuned = in_turn(
            seconds,
            lambda: self.tuned.session.run(None, feed),
            lambda: self.tuned.run(None, feed),
            each=1,
        )
        return plain / tuned

    def drop_graphs(self):
        """The megabytes of the GPU's memory that this frees."""
        self.plain = self.tuned.session  # That one is to stay.
        before = free_memory(0)
        del self.tuned
        return (free_memory(0) - before) / 2**20


def two_shapes(title, model, shapes, seconds):
    plain = ortboot.session(model)
    fast = ortboot.tune(model, [example(plain, shape) for shape in shapes])
    # Several arrays of each shape: a single one would stay in the CPU's cache, but only alone.
    arrays = [itertools.cycle([example(plain, shape) for _ in range(16)]) for shape in shapes]
    runs = [lambda feeds=feeds: fast.run(None, next(feeds)) for feeds in arrays]
    alone, mixed = [[], []], [[], []]
    end = time.perf_counter() + 3 * seconds
    while time.perf_counter() < end:
        for times, order in ((alone, [0] * 20 + [1] * 20), (mixed, [0, 1] * 20)):
            for index in order:
                times[index].append(ms(runs[index]))
    alone, mixed = (map(statistics.median, times) for times in (alone, mixed))
    for shape, one, other in zip(shapes, alone, mixed, strict=True):
        yield [
            f"{title}, {shape[2]} by {shape[3]}",
            f"{one:.2f}",
            f"{other:.2f}",
            f"{other / one:.2f}",
        ]


def print_one_thread(results):
    headings = list(next(iter(results.values())))
    rows = [[title, *(f"{n:.4g}" for n in figures.values())] for title, figures in results.items()]
    tables.show([f"onnxruntime {ortboot.__version__}, one thread, ms", *headings], rows)
    six = [figures["gain"] for figures in results.values()][:6]
    print(f"Geometric mean of the first six gains: {statistics.geometric_mean(six):.3f}\n")


def print_many_threads(results, threads):
    rows = []
    for title, figures in results.items():
        cells = [f"{gain:.2f} ({plain:,.0f}; {equal:.2f})" for plain, gain, equal in figures]
        rows.append([title, *cells])
    means = []
    for column in zip(*list(results.values())[:6], strict=True):
        means.append(f"{statistics.geometric_mean(gain for _, gain, _ in column):.2f}")
    tables.show(
        ["Gain (plain runs a second; an equal session)", *(f"{n} threads" for n in threads)],
        [*rows, ["Geometric mean of the first six", *means]],
    )


def cases(folder):
    resnet = models.built(models.resnet50, folder)
    return [
        ("ResNet-50", resnet, IMAGE),
        ("MobileNetV3", models.built(models.mobilenet_v3, folder), IMAGE),
        ("DenseNet-121", models.built(models.densenet121, folder), IMAGE),
        ("PP-OCR detection", models.pp_ocr("det"), (1, 3, 640, 640)),
        ("PP-OCR recognition", models.pp_ocr("rec"), (1, 3, 48, 320)),
        ("A small BERT", models.built(models.small_bert, folder), (1, 128)),
        ("ResNet-50, batch 32", resnet, (32, 3, 224, 224)),
        ("Five small convolutions", _models.CONV, (1, 3, 32, 32)),
        ("One dense layer", _models.MATMUL, (1, 64)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--threads", type=int, nargs="*", default=THREADS, metavar="N")
    parser.add_argument("--quick", action="store_true", help="only the six models at batch 1")
    options = parser.parse_args()
    seconds = options.seconds
    ortboot.set_default_logger_severity(3)

    one_thread = {}
    many_threads = {}
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(folder)[: 6 if options.quick else None]:
            contest = Contest(*case)
            figures = one_thread[contest.title] = contest.one_thread(4 * seconds)
            many_threads[contest.title] = [
                contest.many_threads(n, seconds) for n in options.threads
            ]
            figures["untuned shape"] = contest.untuned_shape(seconds)
            figures["MB"] = contest.drop_graphs()
            figures["tune(), s"] = contest.seconds_to_tune
    print_one_thread(one_thread)
    print_many_threads(many_threads, options.threads)
    if options.quick:
        return

    shapes = [(1, 3, 640, 640), (1, 3, 320, 480)]
    tables.show(
        ["Two shapes, ms", "alone", "in turn", "ratio"],
        [*two_shapes("PP-OCR detection", models.pp_ocr("det"), shapes, seconds)],
    )


if __name__ == "__main__":
    main()
