"""Work that `session()` does ahead of need, on a thread. It only saves time."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from . import _build, _driver, _hook, _providers, _survey
from ._providers import GPU, Providers

_started: set[int] = set()


@contextlib.contextmanager
def meanwhile(work: Callable[[], object]) -> Iterator[None]:
    """Do `work` on a thread that ends with the block, or not at all if there is none to be had."""
    thread = threading.Thread(target=work, name="ortboot")
    with contextlib.suppress(RuntimeError):
        thread.start()
    try:
        yield
    finally:
        if thread.ident:
            thread.join()


@contextlib.contextmanager
def cuda_starting(request: Providers) -> Iterator[None]:
    """Make the GPU's context on a thread, if nothing is known against using it."""
    device_id = _providers.device(request)
    with contextlib.ExitStack() as stack:
        if device_id not in _started and not request.keys().isdisjoint(GPU) and _can_work(request):
            _started.add(device_id)
            releases = stack.enter_context(contextlib.ExitStack())
            stack.enter_context(
                meanwhile(lambda: releases.callback(_driver.open_context(device_id)))
            )
        yield


def _can_work(request: Providers) -> bool:
    with _hook.lock:
        build = _build.read()
        if not build or not build.provider or build.damage:
            return False
        survey = _survey.take(build, _driver.inspect(), tensorrt=_providers.tensorrt(request))
    return survey.gpu_may_work
