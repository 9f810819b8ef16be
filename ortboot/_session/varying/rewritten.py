"""Builds the session of the rewritten model, to go with that of the original."""

from __future__ import annotations

import collections
import sys
from typing import TYPE_CHECKING, NamedTuple

from ... import _process
from .. import graph, native
from ..method import Create
from ..providers import CPU, CUDA, Providers
from ..request import Request
from . import session_options

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import InferenceSession, SessionOptions

_ONNX = "onnx>=1.16"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_UNKNOWN_OPERATOR = "is not a registered function/op"
_DISABLED_OPTIMISERS = "optimization.disable_specified_optimizers"
# All that ORT_ENABLE_BASIC adds to ORT_DISABLE_ALL, from 1.21 to 1.32, but for ConstantFolding.
_BASIC_BUT_FOLDING = (
    "CommonSubexpressionElimination;ConstantSharing;DoubleQDQPairsRemover;"
    "FreeDimensionOverrideTransformer;GeluFusionL1;LayerNormFusionL1;Level1_RuleBasedTransformer;"
    "MatMulAddFusion;QDQPropagationTransformer;ReshapeFusion;RocmBlasAltImpl;"
    "SliceConcatToSpaceToDepthFusion;TransposeOptimizer;WeightBiasQuantization;WhereDummyDq"
)
_LARGEST_PRODUCTS = """
    <ir_version: 8, opset_import: ["": 13]>
    largest () => (int32[2, 2] total)
    <uint8[2, 2] data = {255, 255, 255, 255}, int8[2, 2] weight = {127, 127, 127, 127}>
    { total = MatMulInteger(data, weight) }
"""


class CannotRewrite(Exception):
    """The message says why, in the user's terms."""


class Rewritten(NamedTuple):
    sess: InferenceSession
    replaced: collections.Counter[str]  # How many nodes of each operator.
    nodes: list[graph.Node]


def own_options(options: SessionOptions) -> SessionOptions:
    """The caller's options as the rewritten model needs them, in a copy."""
    own = graph.with_placement_recorded(session_options.copy_of(options))
    own.enable_mem_pattern = False  # onnxruntime would keep a layout of memory for each shape.
    own.log_severity_level = native.ONLY_FATAL  # Its runs are meant to fail at times.
    own.optimized_model_filepath = ""
    own.profile_file_prefix += "_rewritten"

    levels = sys.modules["onnxruntime"].GraphOptimizationLevel
    if own.graph_optimization_level == levels.ORT_DISABLE_ALL:
        # Or each run would compute the new nodes' weights again.
        own.graph_optimization_level = levels.ORT_ENABLE_BASIC
        own.add_session_config_entry(_DISABLED_OPTIMISERS, _BASIC_BUT_FOLDING)
    return own


def session(
    request: Request,
    options: SessionOptions,
    own: SessionOptions,
    providers: Providers,
    create: Create,
    *,
    for_new_shapes: bool,
) -> Rewritten | None:
    """None if the model has nothing to replace. `own` is what own_options() made of `options`."""
    try:
        with _process.lock:
            from ..._rewrite import files, graphs, rewrite  # Not at the top: onnx is optional.
    except ImportError as error:
        raise CannotRewrite(_how_to_get_onnx(error)) from None

    model = files.load(request.model)
    replaced = rewrite(model, for_new_shapes=for_new_shapes, off_the_cpu=request.tune)
    if not replaced:
        return None

    if graphs.has_seeded_node(model.graph):
        raise CannotRewrite("it draws random numbers from a seed, which two sessions would repeat.")

    # Which of the two values a node then gets depends on what onnxruntime folds in each model.
    if name := session_options.first_replaced(own, graphs.names(model.graph)):
        raise CannotRewrite(f"its options replace the weight {name!r}, by add_initializer().")

    folder = None
    if isinstance(request.model, str):
        folder = files.weights_folder(model, request.model)
    if folder and graph.entry(own, _WEIGHTS_FOLDER):
        raise CannotRewrite(f"its options set {_WEIGHTS_FOLDER}, which the rewrite needs.")

    if folder:  # A model that is given as bytes has no folder of its own.
        own.add_session_config_entry(_WEIGHTS_FOLDER, folder)
    try:
        return _on_cuda(model, replaced, request, own, providers, create)
    except Exception as error:
        if _UNKNOWN_OPERATOR not in str(error):
            raise

    # A copy of the options lacks their custom operators, so the caller's must serve as they are.
    if options.optimized_model_filepath:
        raise CannotRewrite("its options save the optimised model, which must not be rewritten.")
    if folder:
        files.load_weights(model, folder)
    return _on_cuda(model, replaced, request, options, providers, create)


def is_original_inexact(made: Rewritten) -> bool:
    """Whether the rewritten model has quantised products that this machine's CPU can get wrong.

    On an x86 without VNNI, onnxruntime adds each two products up in 16 bits, and those saturate.
    """
    if not made.replaced.keys() & {"ConvInteger", "MatMulInteger"}:
        return False
    model = sys.modules["onnx"].parser.parse_model(_LARGEST_PRODUCTS).SerializeToString()
    options = sys.modules["onnxruntime"].SessionOptions()
    options.intra_op_num_threads = 1
    if not getattr(made.sess.get_session_options(), "use_per_session_threads", True):
        options.use_per_session_threads = False  # A process with a global pool allows no other.
    (total,) = native.create(Request(model, options, {CPU: {}}), options, {CPU: {}}).run(None, {})
    return bool(total.item(0) != 2 * 255 * 127)


def _how_to_get_onnx(error: ImportError) -> str:
    with _process.lock:
        from ..._wording import fixes, words  # Not at the top: they are slow to import.
    return words.lines(f"the rewrite needs the onnx package ({error}). Run:", *fixes.to_add(_ONNX))


def _on_cuda(
    model: ModelProto,
    replaced: collections.Counter[str],
    request: Request,
    options: SessionOptions,
    providers: Providers,
    create: Create,
) -> Rewritten:
    sess = create(request._replace(model=model.SerializeToString()), options, providers)
    if sess.get_providers()[0] != CUDA:
        raise CannotRewrite("the CUDA provider did not start for the rewritten model.")
    nodes = graph.placement(sess) or []
    if any(node.operator == "FusedConv" and node.provider != CUDA for node in nodes):
        raise CannotRewrite("this build of the CUDA provider has no FusedConv.")
    return Rewritten(sess, replaced, nodes)
