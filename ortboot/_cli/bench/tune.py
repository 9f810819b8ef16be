"""`--tune`: tries the GPU's options one after another, and keeps each that helps.

Every trial runs the very code that would be printed, from NumPy inputs to NumPy outputs.
"""

from __future__ import annotations

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ... import _models
from . import timing
from .inputs import Feed
from .results import Trial

Case = tuple[Feed, list[Any]]  # Inputs, and the CPU's outputs for them.
_WORTHWHILE = 0.97  # A smaller gain is noise.

_SESSION = """\
sess = ortboot.session({model!r}, providers=[("CUDAExecutionProvider", {options!r})])
"""
_PLAIN = f"""\
import ortboot

{_SESSION}
def run(feed):
    return sess.run(None, feed)
"""
_BOUND = f"""\
import numpy
import ortboot

{_SESSION}
def on_gpu(shape, dtype):  # The shapes are fixed from here on.
    return ortboot.OrtValue.ortvalue_from_shape_and_type(shape, dtype, "cuda", {{device_id}})

inputs = {{inputs}}
outputs = {{outputs}}
binding = sess.io_binding()
for name, value in inputs.items():
    binding.bind_ortvalue_input(name, value)
for name, value in outputs.items():
    binding.bind_ortvalue_output(name, value)

def run(feed):
    for name, value in inputs.items():
        value.update_inplace(numpy.ascontiguousarray(feed[name]))
    binding.synchronize_inputs()
    sess.run_with_iobinding(binding)
    return [value.numpy() for value in outputs.values()]
"""


class Setting(NamedTuple):
    options: dict[str, str]
    bound: bool = False


_STEPS = {
    "HEURISTIC search": Setting({"cudnn_conv_algo_search": "HEURISTIC"}),
    "EXHAUSTIVE search": Setting({"cudnn_conv_algo_search": "EXHAUSTIVE"}),
    "DEFAULT search": Setting({"cudnn_conv_algo_search": "DEFAULT"}),
    "NHWC": Setting({"prefer_nhwc": "1"}),
    "IO binding": Setting({}, bound=True),
    "CUDA graph": Setting({"enable_cuda_graph": "1"}, bound=True),
}


def search(
    model: str, cases: list[Case], options: argparse.Namespace, progress: Callable[[str], None]
) -> tuple[list[Trial], str | None]:
    """The trials, and the code of the fastest that gave right outputs."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)  # The DEFAULT search warns for every convolution.
    best = Setting({"device_id": str(options.device_id)} if options.device_id else {})
    best_ms, best_code, trials = float("inf"), None, []
    for name, step in _STEPS.items():
        progress(f"tuning: {name}")
        setting = Setting({**best.options, **step.options}, best.bound or step.bound)
        try:
            source = code(model, setting, cases[0], options.device_id)
            p50_ms = _try(source, cases, options)
        except Exception as error:
            trials.append(Trial(name, error=str(error).strip().splitlines()[0][-160:]))
            continue
        trials.append(Trial(name, p50_ms))
        if p50_ms < best_ms * _WORTHWHILE:
            best, best_ms, best_code = setting, p50_ms, source
    return trials, best_code


def code(model: str, setting: Setting, case: Case, device_id: int) -> str:
    if not setting.bound:
        return _PLAIN.format(model=model, options=setting.options)
    feed, expected = case
    if not timing.are_numeric([*feed.values(), *expected]):
        raise ValueError("only numeric tensors can be bound")

    def on_gpu(array: Any) -> str:
        return f"on_gpu({list(array.shape)}, numpy.{array.dtype.name.replace('bool', 'bool_')})"

    inputs = ", ".join(f"{name!r}: {on_gpu(array)}" for name, array in feed.items())
    outputs = ", ".join(
        f"sess.get_outputs()[{i}].name: {on_gpu(a)}" for i, a in enumerate(expected)
    )
    return _BOUND.format(
        model=model,
        options=setting.options,
        device_id=device_id,
        inputs=f"{{{inputs}}}",
        outputs=f"{{{outputs}}}",
    )


def _try(source: str, cases: list[Case], options: argparse.Namespace) -> float:
    namespace: dict[str, Any] = {}
    try:
        exec(source, namespace)
        run = namespace["run"]
        p50_ms = timing.median(functools.partial(run, cases[0][0]), options.seconds)
        # On other inputs too: a CUDA graph may replay the outputs that it captured.
        for feed, expected in cases:
            if _models.difference(run(feed), expected) > options.tolerance:
                raise ValueError("wrong outputs")
        return p50_ms
    finally:
        namespace.clear()  # Frees the GPU's memory now, and not at the next garbage collection.
