"""Puts the onnx package's operator cases through tune(), and compares each graph with session().

    python tools/tuned_operators.py [--workers N] [--only REGEX] [--cases FILE] [--json FILE]

Every graph is kept, however slow. It is run on values that tune() has not seen, with the heap
churned between runs, so that a graph that reads freed host memory shows. The exit status is 1 if
one differs, or if a case ends the GPU or the process although a plain session does not.
"""

import argparse
import collections
import contextlib
import ctypes
import gc
import json
import os
import pickle
import re
import sys
from pathlib import Path

import numpy
import onnx
import operators
import tables

import ortboot
from ortboot import _models

RUNS = 6
TOLERANCE = 0.001
HALF_TOLERANCE = 0.02
FAULTS = ("differs", "tune() raised", "ended the GPU or the process")

LIBC = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
LIBC.malloc.restype = ctypes.c_void_p
LIBC.free.argtypes = [ctypes.c_void_p]


def fresh_values(array, turn, random):
    """Other values that a case is likely to take. Integers change places, so indices stay valid."""
    if not isinstance(array, numpy.ndarray) or array.dtype.kind not in "biuf":
        return array
    if array.dtype.kind == "f":
        shuffled = random.permutation(array.ravel()).reshape(array.shape)
        return numpy.asarray(shuffled * random.uniform(0.5, 1, array.shape), array.dtype)
    for axis, size in enumerate(array.shape):
        if size > 1:
            return numpy.roll(array, turn, axis)
    return numpy.asarray(numpy.trunc(array / (1 + turn % 3)), array.dtype)


def churn():
    """Overwrite what the C heap has free, with bytes that make no valid index or pointer."""
    blocks = []
    for size in range(8, 1024, 16):
        for _ in range(32):
            block = LIBC.malloc(size)
            ctypes.memset(block, 0x7F, size)
            blocks.append(block)
    for block in blocks:
        LIBC.free(block)


def options():
    made = ortboot.SessionOptions()
    made.intra_op_num_threads = 1  # To start a thread for each core takes longer than the case.
    return made


def end_if_gpu_is_lost(witness):
    """`witness` is a session that worked. The next worker takes over after this case."""
    try:
        witness.run(None, {"input": numpy.ones((1, 64), "f")})
    except Exception:
        os._exit(1)


def plain_results(model, example, random):
    """The example and fresh feeds, with the outputs, as far as a plain session takes them."""
    sess = ortboot.session(model, options())
    results = [(example, sess.run(None, example))]
    for turn in range(RUNS):
        feed = {name: fresh_values(array, turn, random) for name, array in example.items()}
        try:
            results.append((feed, sess.run(None, feed)))
        except Exception:  # Not every order of the integers is a valid one.
            continue
    return results


def agrees(tuned, results):
    for feed, expected in reversed(results):
        churn()
        half = any(array.dtype == "float16" for array in (*feed.values(), *expected))
        tolerance = HALF_TOLERANCE if half else TOLERANCE
        if _models.difference(tuned.run(None, feed), expected) > tolerance:
            return False
    return True


class Judge:
    """Gives each fact as it is learnt, since the next step may crash."""

    def __init__(self):
        from ortboot._tune import tuner  # It imports onnxruntime, which only a worker needs.

        tuner._WORTHWHILE = 0
        tuner._SECONDS = 0
        self.witness = ortboot.session(_models.MATMUL)
        gc.freeze()  # So that each case's collection is quick.

    def __call__(self, model, example):
        random = numpy.random.default_rng(1)
        yield "run", "a plain session ends the GPU or the process"
        try:
            results = plain_results(model, example, random)
        except Exception:
            results = None
        end_if_gpu_is_lost(self.witness)
        if results is None:
            yield "run", "no plain session runs it on the GPU"
            return

        yield "run", "ended the GPU or the process"
        outcome, detail = self.tuned_outcome(model, example, results)
        yield "detail", detail
        gc.collect()
        end_if_gpu_is_lost(self.witness)
        yield "run", outcome

    def tuned_outcome(self, model, example, results):
        try:
            tuned = ortboot.tune(model, example, options=options, max_graphs=1)
        except Exception as error:
            return "tune() raised", repr(error)
        if not tuned.tuning[0].graph:
            return "no graph", tuned.tuning[0].reason
        tuned._sess = None  # From here on, only a graph can answer.
        try:
            right = agrees(tuned, results)
        except Exception as error:
            return "differs", repr(error)
        if not right:
            return "differs", ""
        return "a graph, and right", f"{len(results)} runs"


def in_older_opset(model):
    """A case in an older opset, if it is valid there, so that more releases have kernels for it."""
    for version in (17, 21):
        older = onnx.load_from_string(model)
        older.ir_version = min(older.ir_version, 10)
        for opset in older.opset_import:
            if not opset.domain:
                opset.version = min(opset.version, version)
        with contextlib.suppress(onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
            onnx.checker.check_model(older, full_check=True)
            return older.SerializeToString()
    return model


def load_cases(path):
    if path and path.exists():
        return pickle.loads(path.read_bytes())
    cases = [(name, in_older_opset(model), feed) for name, model, feed in operators.onnx_cases()]
    if path:
        path.write_bytes(pickle.dumps(cases))
    return cases


def report(results):
    """Print the counts, and return the names of the cases that are faults."""
    outcomes = collections.Counter(result["run"] for result in results.values())
    tables.show([f"onnxruntime {ortboot.__version__}", "Cases"], sorted(outcomes.items()))

    reasons = collections.Counter()
    for result in results.values():
        if result["run"] == "no graph":
            reasons[re.sub(r" \(.*| '.*'| by \S+$|: .*", "", result["detail"], flags=re.S)] += 1
    tables.show(["Why there is no graph", "Cases"], reasons.most_common())

    faults = sorted(name for name, result in results.items() if result["run"] in FAULTS)
    print(f"{len(results)} cases. Faults: {faults}.")
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--only", default="", metavar="REGEX", help="the cases' names")
    parser.add_argument("--cases", type=Path, metavar="FILE", help="keep the cases here")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write each case's outcome")
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        path, start, step = arguments.work
        return operators.work(path, int(start), int(step), Judge())

    cases = [case for case in load_cases(arguments.cases) if re.search(arguments.only, case[0])]
    results = operators.trial(cases, arguments.workers, script=__file__)
    if arguments.json:
        arguments.json.write_text(json.dumps(results))
    return bool(report(results))


if __name__ == "__main__":
    sys.exit(main())
