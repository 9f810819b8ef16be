"""What a benchmark found. The field names are the keys of `--json`."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._report import Finding


@dataclass
class Row:
    """One provider at one batch size. A row that failed has `error`, and may have no times."""

    provider: str
    batch: int
    ok: bool = True
    error: str | None = None
    create_ms: float | None = None  # To make the session. Only a provider's first row has it.
    first_run_ms: float | None = None
    runs: int = 0
    p50_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    throughput: float | None = None  # Items a second.
    speedup: float | None = None  # The CPU's median over this one's.
    difference: float | None = None  # From the CPU's outputs.
    no_copy_ms: float | None = None  # With the inputs and outputs left on the GPU.
    new_shape_ms: float | None = None  # For inputs of a shape that the session has not seen.
    tuned_ms: float | None = None  # With `--tune`, where that has found a faster way.
    tuned_by: str | None = None  # That way: "CUDA graph" or "rewritten model".


@dataclass
class Timed:
    """One way to run that `--tune` tried."""

    name: str
    p50_ms: float | None = None
    error: str | None = None  # Why there is no CUDA graph.


@dataclass
class VaryingShapes:
    """CUDA with `varying_shapes=True`, at the first batch size. If it failed, it has `error`."""

    new_shape_ms: float | None = None
    p50_ms: float | None = None  # At one shape throughout.
    error: str | None = None


@dataclass
class Result:
    """The whole of one benchmark."""

    model: str
    inputs: dict[str, list[int]]  # The shape of each.
    gpu: str | None = None
    findings: list[Finding] = field(default_factory=list)  # Why a provider has no rows.
    rows: list[Row] = field(default_factory=list)
    cpu_nodes: tuple[str, ...] | None = None  # Those that CUDA leaves to the CPU; None if unknown.
    gpu_wins_from_batch: int | None = None
    exhaustive_new_shape_ms: float | None = None  # With onnxruntime's own default search.
    varying_shapes: VaryingShapes | None = None  # None if the model is not rewritten.
    tuning: list[Timed] = field(default_factory=list)
    code: str | None = None  # What to paste to get the tuned time.
    cpu: str | None = None
    warnings: list[Finding] = field(default_factory=list)  # Of work that stays on the CPU.
    comparable: bool = True  # False if the model's own outputs differ from run to run.
