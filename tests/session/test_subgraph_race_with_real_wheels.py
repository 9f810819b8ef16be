"""Which models the real CUDA provider races at, as hollow libraries below it tell."""

import json

import hollow_cuda
import pytest
from environments import call
from machine import PROJECT, SUPPORT

pytestmark = [pytest.mark.wheels, pytest.mark.linux]

CUDNN_PARTS = "graph ops cnn adv heuristic engines_precompiled engines_runtime_compiled"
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
    env.create("onnxruntime-gpu==1.26.0", "onnx")
    provider = env.site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    folder = hollow_cuda.build(provider, env.folder / "hollow")
    sources = {f"libcudnn_{part}.so.9": "/dev/null" for part in CUDNN_PARTS.split()}
    for name, source in {**sources, "libcuda.so.1": SUPPORT / "driver.c"}.items():
        call("gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", folder / name, "-xc", source)

    arguments = ["-c", PROGRAM, hollow_cuda.RACE, SUPPORT, PROJECT]
    done = env.run(*arguments, variables={"LD_LIBRARY_PATH": str(folder)})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {
        **{name: {"plain": True, "ours": False, "stream": "1"} for name in subgraphs.RACY},
        **{name: {"plain": False, "ours": False, "stream": "0"} for name in subgraphs.SOUND},
    }
