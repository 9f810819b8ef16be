"""Which models the real CUDA provider races at, as hollow libraries below it tell."""

import hollow_cuda
import pytest
from machine import SUPPORT

pytestmark = [pytest.mark.wheels, pytest.mark.linux]

PROGRAM = """
import json, os, pathlib, sys
sys.path += sys.argv[2:]
import ortboot, onnxruntime, subgraphs
CUDA = "CUDAExecutionProvider"

def races(sess):
    with open("log", "wb") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        sess.run(None, subgraphs.FEED)
        os.dup2(stderr, 2)
    return sys.argv[1] in pathlib.Path("log").read_text()

found = {}
for name, nodes in (subgraphs.RACY | subgraphs.SOUND).items():
    model = subgraphs.model(nodes)
    ours, plain = ortboot.session(model), onnxruntime.InferenceSession(model, providers=[CUDA])
    ortboot.patch(tune=True)
    assert not races(onnxruntime.InferenceSession(model, providers=[CUDA])), name
    ortboot.patch(tune=False)
    stream = ours.get_provider_options()[CUDA]["user_compute_stream"]
    found[name] = dict(plain=races(plain), ours=races(ours), stream=stream)
print(json.dumps(found))
"""


@pytest.mark.ci
def test_just_the_models_that_race_get_the_default_stream_and_then_do_not(env):
    subgraphs = pytest.importorskip("subgraphs")
    found = hollow_cuda.answer(env, PROGRAM, hollow_cuda.RACE, SUPPORT)
    assert found == {
        **{name: {"plain": True, "ours": False, "stream": "1"} for name in subgraphs.RACY},
        **{name: {"plain": False, "ours": False, "stream": "0"} for name in subgraphs.SOUND},
    }
