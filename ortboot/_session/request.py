"""What the caller asks for, checked and copied into one form."""

# No `from __future__ import annotations`: with it, NamedTuple compiles each field's type.

import enum
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._locate import TensorRT
from . import spelling
from .providers import AUTO, CPU, CUDA, DIRECTML, HAVE_DEVICE_ID_OPTION, TENSORRT, Providers


class Fallback(enum.Enum):
    """What to try if the first provider is refused."""

    NONE = enum.auto()
    LISTED = enum.auto()  # The caller's other providers, and then the CPU.
    GPUS = enum.auto()  # Each of the caller's providers that is a GPU's and is here. Not the CPU.
    AUTO = enum.auto()


class Request(NamedTuple):
    """One session, as the user has asked for it.

    Attributes:
        model: Its path, or its bytes.
        options: The caller's SessionOptions, or None.
        providers: The first is the one to verify.
        kwargs: Further arguments for InferenceSession.
        varying_shapes: Rewrite the model so that a new input shape is cheap on CUDA.
        device: The caller's device_id, if any, for a provider that has no option for it.
        fallback: What to try if the first provider is refused.
        is_preset: `options` hold a provider already, and the caller has named none.
        tune: Rewrite the model for speed on CUDA. Without `varying_shapes`, choose for each run.
    """

    model: str | bytes
    options: Any
    providers: Providers
    kwargs: Mapping[str, Any] = {}
    varying_shapes: bool = False
    device: int | None = None
    fallback: Fallback = Fallback.NONE
    is_preset: bool = False
    tune: bool = False

    @property
    def first(self) -> str:
        return next(iter(self.providers))

    @property
    def device_id(self) -> int:
        value = self.providers[self.first].get("device_id", self.device or 0)
        try:
            return int(str(value))
        except ValueError:
            raise ValueError(f"device_id must be a whole number, not {value!r}") from None

    @property
    def tensorrt(self) -> TensorRT:
        if self.first == TENSORRT:
            return TensorRT.NEEDED
        if TENSORRT in self.providers:
            return TensorRT.WELCOME
        return TensorRT.UNWANTED

    def allows_device(self, index: int) -> bool:
        return self.device in (None, index)

    def led_by(self, name: str) -> "Request":
        """The request for a later provider, with those that the caller has listed after it."""
        providers = {name: self.providers.get(name) or normalise([name], None, self.device)[name]}
        if name in self.providers and name != CPU:
            names = list(self.providers)
            for later in names[names.index(name) + 1 :]:
                providers[later] = self.providers[later]
        return self._replace(providers=providers, fallback=Fallback.NONE, is_preset=False)


def checked_model(path_or_bytes: str | bytes | os.PathLike[str]) -> str | bytes:
    """The model's bytes, or its path as a string. Raises the usual error for a bad path."""
    if isinstance(path_or_bytes, bytes):
        return path_or_bytes
    if not isinstance(path_or_bytes, (str, os.PathLike)):
        raise TypeError(f"the model must be a path or bytes, not {type(path_or_bytes).__name__}")

    path = os.fsdecode(path_or_bytes)
    if os.path.isdir(path):
        raise IsADirectoryError(f"the model is a folder, not a file: {path!r}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise OSError(f"the model is not a regular file: {path!r}")
    open(path, "rb").close()  # For the usual FileNotFoundError or PermissionError.
    return path


def normalise(
    providers: Sequence[Any] | Mapping[str, Any] | None,
    options: Sequence[Any] | None,
    device_id: int | None = None,
) -> Providers:
    """Each way to give providers their options, as one new dict."""
    if isinstance(providers, str):
        name = _provider_meant_by(providers)
        raise ValueError(f'providers must be a list, as in providers=[{name!r}], or "auto"')

    if isinstance(providers, Mapping):  # As best_providers() returns them.
        if options and any(providers.values()):
            raise ValueError("give options in providers or in provider_options, not in both")
        providers = list(providers) if options else list(providers.items())

    entries = list(providers or [CUDA])
    if isinstance(options, Mapping) or (options and len(options) != len(entries)):
        raise ValueError("provider_options must be a list with one dict for each provider")
    if options:  # An empty list is as good as none.
        entries = list(zip(entries, options, strict=True))

    normalised: Providers = {}
    for entry in entries:
        name, values = _name_and_options(entry)
        normalised.setdefault(name, values)
    if device_id is not None:
        _set_device_id(normalised, device_id)
    return normalised


def _provider_meant_by(word: str) -> str:
    """A real name to suggest. onnxruntime, which knows them all, must not be imported yet."""
    if likely := spelling.likely_provider(word, AUTO + HAVE_DEVICE_ID_OPTION):
        return likely
    if word.endswith("ExecutionProvider"):
        return word
    return CUDA


def _name_and_options(entry: object) -> tuple[str, dict[str, Any]]:
    match entry:
        case str(name):
            return name, {}
        case (str(name), Mapping() as values):
            return name, dict(values)
    raise ValueError(f"a provider is a name or a (name, dict) pair, not {entry!r}")


def _set_device_id(providers: Providers, device_id: int) -> None:
    if not str(device_id).removeprefix("-").isdecimal():
        raise ValueError(f"device_id must be a whole number, not {device_id!r}")

    for name, values in providers.items():
        if name not in HAVE_DEVICE_ID_OPTION:
            continue
        if str(values.get("device_id", device_id)) != str(device_id):
            raise ValueError(f"device_id={device_id} contradicts the options of {name}")
        # 0 is the default, and naming it makes some builds log a warning. But DirectML's default
        # is the adapter that it prefers, which need not be the first.
        if device_id != 0 or name == DIRECTML:
            values["device_id"] = device_id
