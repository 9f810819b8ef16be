"""Makes a session on one provider and verifies it, or raises an error that says why not."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _process
from .._gpu import driver as cuda
from .._gpu.driver import Driver
from .._locate import Setup, TensorRT, find
from .._locate.installation import read_installation
from . import early, graph, leftovers, native, native_errors, runtime
from .method import Method
from .providers import CPU, CUDA, NVIDIA, Hardware, plugins
from .providers.backend import Backend
from .providers.built_in import BuiltIn
from .providers.hardware import hardware_of
from .providers.nvidia import Nvidia
from .request import Request

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


@leftovers.freed_on_error
def verified(request: Request, method: Method, setup: Setup | None = None) -> InferenceSession:
    """A session that is verified to be on the request's first provider.

    Args:
        request: What to make.
        method: How to make it.
        setup: What `early.cuda_starting()` found for it: None unless the provider is NVIDIA's.
    """
    backend = _backend_for(request, method, setup)
    backend.prepare()

    options = graph.with_placement_recorded(request.options)
    providers = backend.configure(options)
    try:
        with backend.while_building():
            sess = backend.build(options, providers)
    except Exception as error:
        native_errors.raise_if_version_is_lost(error, request.model)
        if not native_errors.is_unparsable(error):  # To look for another cause would read it again.
            backend.raise_clearer_error(error)
        raise

    nodes = graph.placement(sess)
    backend.check(sess, nodes)
    sess.disable_fallback()
    backend.finish()
    _note_result(sess, request, nodes)
    return sess


def _note_result(sess: InferenceSession, request: Request, nodes: list[graph.Node] | None) -> None:
    sess._ortboot_is_on_gpu = hardware_of(request) is not Hardware.CPU
    sess._ortboot_left_on_cpu = None
    if nodes is not None and is_on_gpu(sess):
        sess._ortboot_left_on_cpu = [node for node in nodes if node.provider == CPU]


def left_on_cpu(sess: InferenceSession) -> list[graph.Node] | None:
    """For a session that was verified to be on a GPU. None if it has not recorded its nodes."""
    nodes: list[graph.Node] | None = sess._ortboot_left_on_cpu
    return nodes


def is_on_gpu(sess: InferenceSession) -> bool:
    """For a session that was verified here. An NPU counts, and a provider's CPU device does not."""
    return bool(sess._ortboot_is_on_gpu)


def verified_as_preset(request: Request, method: Method) -> InferenceSession:
    """A session on the provider that the caller has put into the options, verified as that."""
    sess = method.create(request, graph.with_placement_recorded(request.options), {})
    provider = sess.get_providers()[0]
    nodes = check_existing(sess, provider)
    sess.disable_fallback()
    _note_result(sess, request.led_by(provider), nodes)
    return sess


def check_existing(sess: InferenceSession, provider: str | None = None) -> list[graph.Node] | None:
    """The check alone, for a session that someone else made. The default provider is NVIDIA's.

    Returns the session's nodes, if it has recorded them.
    """
    active = sess.get_providers()
    if provider is None:
        of_nvidia = [name for name in active if name in NVIDIA]
        provider = of_nvidia[0] if of_nvidia else CUDA

    providers = {provider: sess.get_provider_options().get(provider, {})}
    request = Request(native.model_of(sess), None, providers)
    # If it is on CUDA though the CPU wheel is on top, a rescue made it, and it is judged as one.
    method = Method(may_rescue=provider in active)

    backend: Backend = BuiltIn(request, method)
    if provider in NVIDIA:
        driver = _driver_for(request, is_active=provider in active)
        # An active TensorRT has loaded its libraries. Only CUDA's can fail at the first run.
        setup = early.verified_setups.get(TensorRT.UNWANTED)
        if setup is None:
            setup = find(read_installation(), TensorRT.UNWANTED, driver)
        backend = _backend_for_nvidia(request, method, setup, driver)

    nodes = graph.placement(sess)
    backend.check(sess, nodes)
    backend.give_warnings()  # Not finish(): our own later sessions cannot build on this one.
    return nodes


def _driver_for(request: Request, *, is_active: bool) -> Driver:
    """The driver, with its GPUs listed if that can be done.

    To list them starts CUDA, which breaks later forks. So for a session that is not on the GPU
    anyway, a child process does it.
    """
    if is_active:
        return cuda.start(request.device_id)
    return cuda.listed_elsewhere(cuda.inspect())


def _backend_for(request: Request, method: Method, setup: Setup | None) -> Backend:
    if setup:  # Only a request for one of NVIDIA's providers has one.
        return _backend_for_nvidia(request, method, setup, cuda.UNCHECKED)
    if request.first == CPU:
        return BuiltIn(request, method)

    runtime.import_or_refuse(is_for_cpu=False)  # Only onnxruntime can say which providers it has.
    if runtime.is_built_in(request.first):
        return BuiltIn(request, method)
    modules = plugins.installed(request.first)
    if not modules and request.first not in runtime.known_providers():
        modules = plugins.installed()  # No name suggests it, so each plugin is asked in turn.
    return plugins.Plugin(request, method, modules)


def _backend_for_nvidia(request: Request, method: Method, setup: Setup, driver: Driver) -> Backend:
    installation = setup.installation
    if installation.can_be_rescued and method.may_rescue and request.first == CUDA:
        with _process.lock:  # Few sessions need it, and it is slow to import.
            from .providers.nvidia.rescue import Rescue
        return Rescue(request, method, setup, driver)
    if not installation.provider and (modules := plugins.installed(request.first)):
        return plugins.Plugin(request, method, modules)
    return Nvidia(request, method, setup, driver)  # If the build has no CUDA, it will say so.
