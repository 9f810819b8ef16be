"""`ortboot run --require-gpu`: the one place where ortboot patches onnxruntime."""

from __future__ import annotations

import functools
from typing import Any

from . import _factory, _providers, _verify
from ._providers import CUDA, GPU, TENSORRT


def patch() -> None:
    """Make every session that asks for the GPU, and does not get it, raise our error."""
    from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession

    # Both the constructor and set_providers() go through this method.
    create = InferenceSession._create_inference_session

    @functools.wraps(create)
    def create_on_gpu(self: Any, providers: Any, provider_options: Any, *rest: Any) -> None:
        request = _providers.normalise(providers, provider_options) if providers else {}
        if request.keys().isdisjoint(GPU):
            create(self, providers, provider_options, *rest)
            return
        # Many programs list every provider that there is. CUDA is the GPU that they asked for.
        needed = CUDA if CUDA in request else TENSORRT
        survey = _factory.prepare({needed: request[needed], **request})
        self._sess_options = _verify.recording(self._sess_options)
        try:
            create(self, providers, provider_options, *rest)
        except Exception as error:
            if TENSORRT in request and needed == CUDA and self._enable_fallback:
                raise  # onnxruntime tries again with CUDA alone, and so comes back here.
            self.disable_fallback()
            _verify.translate(error, request)
            raise
        _verify.check(self, next((p for p in self.get_providers() if p in GPU), needed), survey)
        self.disable_fallback()

    InferenceSession._create_inference_session = create_on_gpu
