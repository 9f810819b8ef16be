"""The caller's `providers` and `provider_options`, checked and copied into one form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
GPU = (CUDA, TENSORRT)

Providers = dict[str, dict[str, Any]]  # Options by provider, in order of priority.


def normalise(
    providers: Sequence[Any] | None, options: Sequence[Any] | None, device_id: int | None = None
) -> Providers:
    if isinstance(providers, str):
        raise ValueError(f"providers must be a list, as in providers=[{providers!r}]")
    entries = list(providers or [CUDA])
    if options is not None:
        if isinstance(options, Mapping) or len(options) != len(entries):
            raise ValueError("provider_options must be a list with one dict for each provider")
        entries = list(zip(entries, options, strict=True))

    request: Providers = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str() as name, Mapping() as values):
                request.setdefault(name, dict(values))
            case _:
                raise ValueError(f"a provider is a name or a (name, dict) pair, not {entry!r}")
    for name in request.keys() & GPU if device_id is not None else ():
        if str(request[name].get("device_id", device_id)) != str(device_id):
            raise ValueError(f"device_id={device_id} contradicts the options of {name}")
        if device_id != 0:  # That is the default, and naming it makes some builds log a warning.
            request[name]["device_id"] = device_id
    return request


def device(request: Providers) -> int:
    value = next((options.get("device_id", 0) for n, options in request.items() if n in GPU), 0)
    try:
        return int(str(value))
    except ValueError:
        raise ValueError(f"device_id must be a whole number, not {value!r}") from None


def tensorrt(request: Providers) -> bool | None:
    """Whether TensorRT is needed, is not wanted, or (None) is welcome if it is there."""
    return True if next(iter(request)) == TENSORRT else None if TENSORRT in request else False


def check_names(request: Providers, known: Sequence[str]) -> None:
    """A misspelt first provider is a wrong call, and not a GPU that is unavailable."""
    first = next(iter(request))
    if first not in known:
        import difflib

        alike = [name for name in known if name.lower().startswith(first.lower())]
        alike = alike or difflib.get_close_matches(first, known, 1) or [CUDA]
        raise ValueError(f"onnxruntime has no provider {first!r}. Did you mean {alike[0]!r}?")
