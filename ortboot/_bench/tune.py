"""`--tune`: what `ortboot.tune()` gains, and the code that gets it."""

from __future__ import annotations

import argparse
import functools
import warnings
from typing import Any

import numpy

from .._errors import OrtbootWarning
from .._tune import tune
from . import timing
from .inputs import Feed
from .results import Timed

_CODE = """\
import numpy
import ortboot

example = {{{example}}}
sess = ortboot.tune({model!r}, [example]{more})

def run(feed):
    return sess.run(None, feed)
"""


def measure(model: str, feed: Feed, options: argparse.Namespace) -> Timed:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OrtbootWarning)  # The plain session has given them.
        fast = tune(model, feed, device_id=options.device_id, max_graphs=1)  # One thread times it.
    (tuning,) = fast.tuning
    if not tuning.graph and not tuning.rewritten:
        return Timed("CUDA graph", error=tuning.reason)
    p50_ms = timing.median(functools.partial(fast.run, None, feed), options.seconds)
    if tuning.graph:
        return Timed("CUDA graph", p50_ms)
    return Timed("rewritten model", p50_ms, error=tuning.reason)


def code(model: str, feed: Feed, device_id: int) -> str:
    def ones(array: Any) -> str:
        if isinstance(array, list):
            return f"[{ones(array[0])}]"
        return f"numpy.ones({numpy.shape(array)}, {numpy.asarray(array).dtype.name!r})"

    example = ", ".join(f"{name!r}: {ones(array)}" for name, array in feed.items())
    return _CODE.format(
        example=example, model=model, more=f", device_id={device_id}" * bool(device_id)
    )
