"""`ortboot bench`: a model's latency on the CPU and on the GPU, and why it is what it is."""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import json
import os
import sys

from rich.console import Console
from rich.live import Live
from rich.text import Text

from .. import _models, _preload, _progress, _terminal
from .._bench import output
from .._bench.results import Result
from .._errors import GpuUnavailableError, UsageError
from .._report import details, render
from .._session import runtime
from .._session.request import checked_model
from . import screen


def main(options: argparse.Namespace) -> int:
    try:
        model = os.fsdecode(checked_model(options.model or _models.CONV))
    except OSError as error:
        raise UsageError(str(error)) from None
    if options.plot:
        _check_plot(options.plot)

    libraries = _preload.preload().libraries
    has_tensorrt = any("nvinfer" in library.name for library in libraries)
    try:
        runtime.import_or_refuse()
    except GpuUnavailableError as error:
        findings = screen.with_install_as_fix(error.findings)
        print(_terminal.wrap(render(findings), details(findings)), file=sys.stderr)
        return 1

    result = _measure(model, options, has_tensorrt)
    _present(result, options)
    if result.rows and all(row.ok for row in result.rows):
        return 0
    return 1


def _measure(model: str, options: argparse.Namespace, has_tensorrt: bool) -> Result:
    """Run the benchmark, with a line on stderr that says how far it is."""
    from .._bench import compare  # Not at the top: it imports onnxruntime, which may be absent.

    # Redrawn only between measurements: a thread for that would disturb them.
    console = Console(stderr=True, quiet=not _progress.is_watched(json=options.json))
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as line:

        def progress(text: str) -> None:
            line.update(Text(f"{text}..."), refresh=True)

        try:
            return compare.run(model, options, has_tensorrt, progress)
        except MemoryError:
            raise UsageError("there is not enough memory for inputs of that size") from None


def _present(result: Result, options: argparse.Namespace) -> None:
    if options.json:
        print(json.dumps(dataclasses.asdict(result), indent=2))
    else:
        output.show(result)
    if options.plot:
        from .._bench import chart  # Not at the top: matplotlib is optional.

        chart.draw(result, options.plot)


def _check_plot(path: str) -> None:
    """Check that the chart can be written, so that the measurements are not made in vain."""
    if importlib.util.find_spec("matplotlib") is None:
        raise UsageError("--plot needs matplotlib: install the package of that name")
    if os.path.exists(path) and not os.path.isfile(path):
        raise UsageError(f"--plot takes a file to write, and {path!r} is a folder or the like")
    if not path.lower().endswith((".png", ".svg", ".pdf")):
        raise UsageError("--plot takes a .png, .svg or .pdf file")
    folder = os.path.dirname(os.path.abspath(path))
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        raise UsageError(f"--plot cannot write to the folder of {path!r}")
