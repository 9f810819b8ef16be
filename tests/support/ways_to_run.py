"""Each way to run a session whose input is x and whose output is y."""

import queue

import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native


def run(sess, x):
    return sess.run(None, {"x": x})[0]


def with_options(sess, x):
    return sess.run(["y"], {"x": x}, ort.RunOptions())[0]


def with_ort_values(sess, x):
    return sess.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(x)})[0].numpy()


def with_vectors(sess, x):
    feeds, fetches = native.OrtValueVector(), native.OrtValueVector()
    feeds.push_back(ort.OrtValue.ortvalue_from_numpy(x)._get_c_value())
    cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
    sess.run_with_ortvaluevector(ort.RunOptions(), ["x"], feeds, ["y"], fetches, [cpu])
    return fetches[0].numpy()


def bound(sess, x, make=ort.InferenceSession.io_binding):
    binding = make(sess)
    binding.bind_cpu_input("x", x)
    binding.bind_output("y")
    sess.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def bound_as_optimum_does(sess, x):
    return bound(sess, x, ort.IOBinding)


def asynchronously(sess, x):
    results = queue.SimpleQueue()
    sess.run_async(None, {"x": x}, lambda *result: results.put(result), "data")
    outputs, data, error = results.get(timeout=60)
    assert data == "data"
    if error:
        raise RuntimeError(error)
    return outputs[0]


WAYS = run, with_options, with_ort_values, with_vectors, bound, bound_as_optimum_does
WAYS += (asynchronously,)
