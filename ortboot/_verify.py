"""Judges a session that has been made, and the errors of one that could not be."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from . import _build, _catalog, _driver, _driver_findings, _findings, _preloader, _survey
from ._catalog import group_of
from ._errors import GpuUnavailableError
from ._files import MAX_READ, read_bytes
from ._planner import File
from ._providers import CUDA, GPU, Providers
from ._report import Finding
from ._survey import Role, Survey

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

_RECORD = "session.record_ep_graph_assignment_info"
_SEE_DOCTOR = "Fix: for the cause, and what cures it:\n  ortboot doctor"


def verify(sess: InferenceSession) -> None:
    """Raise `GpuUnavailableError` unless a session that someone else made is on the GPU.

    Node placement is checked too, if the session recorded it.
    """
    if not hasattr(sess, "get_providers"):
        raise TypeError(f"verify() takes an InferenceSession, not {type(sess).__name__}")
    provider = next((name for name in sess.get_providers() if name in GPU), CUDA)
    device_id = int(sess.get_provider_options().get(provider, {}).get("device_id", 0))
    survey = _survey.take(_build.read(), _driver.start(), tensorrt=False)
    check(sess, provider, survey._replace(device_id=device_id))


def recording(options: SessionOptions | None) -> SessionOptions | None:
    """Options that make the session record where its nodes go, on the builds that can."""
    import onnxruntime

    if hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"):
        options = options or onnxruntime.SessionOptions()
        try:
            options.get_session_config_entry(_RECORD)
        except RuntimeError:
            options.add_session_config_entry(_RECORD, "1")
    return options


def placement(sess: InferenceSession) -> list[tuple[str, str, str]] | None:
    """The provider, operator and name of each node, if the session recorded them."""
    try:
        subgraphs = sess.get_provider_graph_assignment_info()
    except Exception:  # An older build, or not recorded. onnxruntime's errors have no common base.
        return None
    return [(part.ep_name, n.op_type, n.name) for part in subgraphs for n in part.get_nodes()]


def cpu_nodes(sess: InferenceSession) -> tuple[str, ...] | None:
    nodes = placement(sess)
    if nodes is None:
        return None
    return tuple(f"{op} {name}".strip() for provider, op, name in nodes if provider not in GPU)


def check(sess: InferenceSession, provider: str, survey: Survey) -> None:
    if provider not in sess.get_providers():
        causes = _findings.explain(survey) if provider in GPU else []
        message = f"{provider} is not active: the session runs on {sess.get_providers()[0]}."
        fix = (
            "Fix: onnxruntime logs its reason to stderr. If it gave none, the provider was not\n"
            "asked for, or the libraries were not loaded yet. Make the session with:\n"
            "  ortboot.session(model)"
        )
        raise GpuUnavailableError(causes or [Finding("provider-inactive", "error", message, fix)])

    nodes = placement(sess)
    if nodes and not any(where == provider for where, _, _ in nodes):
        listed = ", ".join(sorted({operator for _, operator, _ in nodes})[:8])
        message = f"{provider} is active, but took none of this model's nodes ({listed})."
        fix = (
            "Fix: export it with operators and types that the GPU supports, or pass allow_cpu=True."
        )
        raise GpuUnavailableError([Finding("provider-inactive", "error", message, fix)])

    if CUDA not in sess.get_providers():
        return
    if nodes is None:
        model = getattr(sess, "_model_path", None) or getattr(sess, "_model_bytes", None) or b""
        operators = operators_in(model, MAX_READ)
    else:
        operators = {operator for where, operator, _ in nodes if where == CUDA}
    if findings := _findings.explain(load_for(operators, survey)):
        raise GpuUnavailableError(findings)


def load_for(operators: set[str], survey: Survey) -> Survey:
    """Load what these operators would open at the first run, so that a failure shows now."""
    used = frozenset(family for family, users in _catalog.OPERATORS.items() if operators & users)
    compiles = "cudnn" in used or any(re.search("Attention|MoE|NBits", op) for op in operators)
    families = {*used, *(["nvrtc"] if compiles else [])}

    def files(survey: Survey) -> list[File]:
        names = [n for n in survey.names(Role.LINK, Role.LAZY) if group_of(n).family in families]
        parts = [part for name in names for part in _catalog.core(group_of(name))]
        return _preloader.without_parts(survey, names + parts)

    return _preloader.load_more(survey._replace(used=used), files)


def operators_in(model: str | bytes, limit: int) -> set[str]:
    """Which users of lazily opened libraries the first bytes of a model name.

    A model's nodes come before its weights, and each has its operator in field 4, with a length.
    """
    data = model[:limit] if isinstance(model, bytes) else read_bytes(model, limit)
    users = set().union(*_catalog.OPERATORS.values())
    named = re.findall(rb"\x22([\x03-\x1f])([A-Z][A-Za-z0-9]{2,30})", data)
    return users & {text[: size[0]].decode() for size, text in named if len(text) >= size[0]}


def translate(error: Exception, request: Providers) -> None:
    """Raise a clearer error for one from making a session, unless the model is at fault."""
    text = str(error)
    if match := re.search(r'(Unknown|Failed to parse) provider option:? "(.*?)"', text):
        name = match[2]
        provider = next((p for p in request if name in request[p]), next(iter(request)))
        if match[1] == "Unknown":
            raise ValueError(f"{provider} has no option {name!r}") from error
        value = request[provider].get(name)
        raise ValueError(f"the option {name!r} of {provider} cannot be {value!r}") from error
    finding = from_native_error(text, request.get(CUDA, {}).get("gpu_mem_limit"))
    if finding and not request.keys().isdisjoint(GPU):
        raise GpuUnavailableError([finding]) from error


def from_native_error(text: str, memory_limit: object = None) -> Finding | None:
    """The finding for an error of CUDA's, as onnxruntime words it; None for any other error."""
    if match := re.search(r"Available memory of \d+ is smaller than requested bytes of \d+", text):
        return _driver_findings.out_of_memory(match[0].lower(), memory_limit)
    if match := re.search(r"out of memory|\w+_ALLOC_FAILED|Failed to allocate memory[\w ]*", text):
        return _driver_findings.out_of_memory(match[0])
    match = re.search(
        r"(CUDA|CUBLAS|CUDNN(_FE)?|CURAND) (failure|error)[^;\n]*"
        r"|(Failed to load library|LoadLibrary).*"
        r"|Please install TensorRT libraries|CUDA_PATH is set[^.]*",
        text,
    )
    if not match:
        return None
    code = (
        "gpu-unsupported"
        if re.search("no kernel image|ARCH_MISMATCH", text)
        else "provider-inactive"
    )
    return Finding(code, "error", f"The GPU provider failed: {match[0].strip()}", _SEE_DOCTOR)
