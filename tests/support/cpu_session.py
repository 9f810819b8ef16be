"""A quiet session of a ModelProto, on one thread of the CPU."""

import onnxruntime

LEVELS = onnxruntime.GraphOptimizationLevel


def load(model, level=LEVELS.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
