"""Two small models of our own, which tools/own_models.py writes, and how outputs are compared.

The other modules read a user's model without the onnx package.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

CONV = os.path.join(os.path.dirname(__file__), "conv.onnx")
MATMUL = os.path.join(os.path.dirname(__file__), "matmul.onnx")

# TF32, which recent GPUs use for float32, keeps three digits. Real faults are far above this.
TOLERANCE = 0.01

# In the error of a run that the rewrite for varying shapes fails on purpose.
GUARDS_CLAIM = "the convolutions meet no NaN or infinity, and are not too large"
GUARDS_IF = "ortboot: hands the outputs on"  # How the name of that rewrite's own If starts.

# NumPy's name for each of ONNX's element types that it has.
DTYPES = {"float": "float32", "double": "float64", "float16": "float16", "bool": "bool"}
DTYPES |= {f"{u}int{bits}": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


def difference(actual: Any, expected: Any) -> float:
    """How far outputs are from the expected ones: 0 if equal, infinite if of another shape.

    For floats it is the norm of the difference over the norm of the expected values. For anything
    else it is the share of elements that differ. Of several outputs, the worst counts.
    """
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if actual.keys() != expected.keys():
            return math.inf
        return _of_arrays([actual[key] for key in expected], list(expected.values()))

    if isinstance(expected, list) and isinstance(actual, list):
        if len(actual) != len(expected):
            return math.inf
        return max(map(difference, actual, expected), default=0.0)
    return _of_arrays(actual, expected)


def _of_arrays(actual: Any, expected: Any) -> float:
    import numpy  # Not at the top: the doctor must work where that is missing or broken.

    actual = numpy.asarray(actual)
    expected = numpy.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    if not expected.size:
        return 0.0
    if expected.dtype.kind != "f":
        return float(numpy.mean(actual != expected))

    finite = numpy.isfinite(expected)
    if not numpy.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype("float64")
    distance = float(numpy.linalg.norm(actual[finite] - wanted))
    if not math.isfinite(distance):
        return math.inf

    # Outputs that are all but zero are judged against 0.001, or rounding noise would count.
    least_scale = 1e-3 * math.sqrt(max(wanted.size, 1))
    return distance / max(float(numpy.linalg.norm(wanted)), least_scale)
