"""A benchmark's result for people: a table, and what explains it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from rich.console import Console
from rich.table import Table

from .. import _terminal
from .._report import NO_GPU, Finding, count_operators, details, render
from .results import Result, Row, VaryingShapes

_HEADINGS = ("batch", "create", "first", "p50", "p95", "p99", "items/s", "speed-up", "diff")
_TABLE_WIDTH = 100  # In a narrower terminal, rich would cut the numbers short.
_FEW_RUNS = 5
_NOTABLY_SLOWER = 1.5  # As a ratio of two times.


def ms(value: float | None) -> str:
    """A measurement as text, with three digits or so."""
    if value is None:
        return "-"
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def show(result: Result) -> None:
    """Print a heading, the table and the notes."""
    if no_gpu := _no_gpu(result):
        _print(f"The GPU was not measured. {render(no_gpu)}\n", result)
    if result.warnings:
        _print(f"{render(result.warnings)}\n", result)
    shapes = ", ".join(f"{name} {shape}" for name, shape in result.inputs.items())
    place = result.gpu or result.cpu
    _print(f"{result.model}: {shapes or 'no input'}, on {place}. Times in ms.", result)
    Console(width=max(Console().width, _TABLE_WIDTH)).print(_table(result.rows))
    for note in ("", *notes(result)):
        _print(note, result)
    if any(row.tuned_ms for row in result.rows):
        print(f"\nTo get that:\n\n{result.code}")


def _print(text: str, result: Result) -> None:
    print(_terminal.wrap(text, details([*result.warnings, *result.findings])))


def _no_gpu(result: Result) -> list[Finding]:
    """That there is none, if so. What the packages lack for one is then beside the point."""
    return [finding for finding in result.findings if finding.code in NO_GPU]


def _table(rows: list[Row]) -> Table:
    table = Table("", box=None, pad_edge=False)
    for heading in _HEADINGS:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(row.provider, *_cells(row), style=None if row.ok else "red")

    if all(row.provider == "CPU" for row in rows):  # Show that the GPU is absent.
        table.add_row("CUDA", *("-" for _ in _HEADINGS))
    return table


def _cells(row: Row) -> list[str]:
    """What stands under each heading."""
    if row.speedup:
        speedup = f"{row.speedup:.2f}x"
    elif row.ok:
        speedup = "-"
    else:
        speedup = "FAILED"
    difference = "-" if row.difference is None else f"{row.difference:.0e}"

    return [
        str(row.batch),
        ms(row.create_ms),
        ms(row.first_run_ms),
        ms(row.p50_ms),
        ms(row.p95_ms),
        ms(row.p99_ms),
        ms(row.throughput),
        speedup,
        difference,
    ]


def notes(result: Result) -> Iterator[str]:
    """The lines below the table: what went wrong, and then what explains the GPU's times."""
    yield from _caveats(result)

    cuda_rows = [row for row in result.rows if row.provider == "CUDA" and row.ok]
    if not cuda_rows:
        return
    yield from _batch_notes(result, cuda_rows)
    yield from _copy_notes(cuda_rows[0])
    yield from _shape_notes(result, cuda_rows[0])
    yield from _node_notes(result.cpu_nodes)
    yield from _tuning_notes(result, cuda_rows)


def _caveats(result: Result) -> Iterator[str]:
    for row in result.rows:
        if row.error:
            yield f"{row.provider} failed at batch {row.batch}: {row.error}"
    if not result.comparable:
        yield "Outputs: not comparable, as the model's own differ from run to run (random nodes)."
    if any(0 < row.runs < _FEW_RUNS for row in result.rows):
        yield (
            f"Runs:    a slow row was run fewer than {_FEW_RUNS} times. "
            "For more runs, raise --seconds."
        )
    if result.findings and not _no_gpu(result):
        unmeasured = "TensorRT" if result.gpu else "The GPU"
        yield f"{unmeasured} was not measured. {render(result.findings)}"


def _batch_notes(result: Result, cuda_rows: list[Row]) -> Iterator[str]:
    if result.gpu_wins_from_batch:
        yield f"Batch:   the GPU wins from batch {result.gpu_wins_from_batch}."
    elif cuda_rows[0].speedup:
        cause = "its work stays on the CPU" if result.warnings else "the model is too small"
        yield f"Batch:   the CPU still wins at batch {cuda_rows[-1].batch}: {cause}."


def _copy_notes(gpu: Row) -> Iterator[str]:
    if gpu.no_copy_ms:
        both = f"{ms(gpu.p50_ms)} ms with them, {ms(gpu.no_copy_ms)} without"
        yield f"Copies:  {both} (IO binding, with the data left on the GPU)."


def _shape_notes(result: Result, gpu: Row) -> Iterator[str]:
    if not gpu.new_shape_ms:
        return
    cpu_ms = None
    if result.rows[0].provider == "CPU":
        cpu_ms = result.rows[0].new_shape_ms
    times = f"{ms(gpu.new_shape_ms)} ms on the GPU"
    if cpu_ms:
        times += f", {ms(cpu_ms)} on the CPU"
    yield f"Shapes:  a run at a new shape takes {times}."

    exhaustive_ms = result.exhaustive_new_shape_ms
    if exhaustive_ms and exhaustive_ms > _NOTABLY_SLOWER * gpu.new_shape_ms:
        yield f"         With onnxruntime's default search it takes {ms(exhaustive_ms)}."
        yield "         Use ortboot.session(), or set cudnn_conv_algo_search=HEURISTIC."

    varying = result.varying_shapes or VaryingShapes()
    if varying.error:
        yield textwrap.indent(varying.error, " " * 9)
    if varying.new_shape_ms:
        yield (
            f"         With varying_shapes=True it takes {ms(varying.new_shape_ms)}. "
            f"One shape throughout then takes {ms(varying.p50_ms)}, against {ms(gpu.p50_ms)}."
        )

    if varying.new_shape_ms and gpu.new_shape_ms > _NOTABLY_SLOWER * varying.new_shape_ms:
        yield "         If your sizes vary, use ortboot.tune(). It picks one for each run."
    elif cpu_ms and gpu.new_shape_ms > cpu_ms:
        yield "         If your sizes vary, pad or resize the inputs to one shape."


def _node_notes(cpu_nodes: tuple[str, ...] | None) -> Iterator[str]:
    if cpu_nodes is None:
        yield "Nodes:   this onnxruntime cannot say which stay on the CPU; 1.24 and later can."
    elif not cpu_nodes:
        yield "Nodes:   all run on the GPU."
    else:
        yield f"Nodes:   {len(cpu_nodes)} stay on the CPU: {count_operators(cpu_nodes)}."
        yield "         Those that compute shapes cost little. Each other one forces copies."


def _tuning_notes(result: Result, cuda_rows: list[Row]) -> Iterator[str]:
    tuned_rows = [row for row in cuda_rows if row.tuned_ms]
    for row in tuned_rows:
        times = f"{ms(row.tuned_ms)} ms at batch {row.batch}, against {ms(row.p50_ms)}"
        yield f"Tuned:   {times}, with a {row.tuned_by}."
    for timed in result.tuning:
        if timed.error:
            yield f"Tuned:   no CUDA graph at batch {cuda_rows[0].batch}: {timed.error}."
