"""What tune() has chosen for a set of shapes, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """What `tune()` made of one set of input shapes.

    Attributes:
        shapes: The shape of each input, by name. Empty stands for all shapes that are not listed.
        graph: Whether runs at these shapes replay a CUDA graph.
        speedup: The plain session's time over the graph's, as measured; None if there was no graph.
        reason: Why these shapes have no graph, or why they go to this model; None for a graph.
        rewritten: Whether runs that no graph serves go to the rewritten model.
    """

    __module__ = "ortboot"

    shapes: dict[str, tuple[int, ...]]
    graph: bool
    speedup: float | None
    reason: str | None
    rewritten: bool = False
