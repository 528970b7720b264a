"""The whole graph: the traced network, inside the loops over a recording."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import optimize

from novadist.inference.exporting.kernels import KERNELS, RUNTIME
from novadist.inference.exporting.recording import recording

# Older runtimes refuse a newer version, whatever the file holds.
IR_VERSION = 10


def whole_graph(network: ir.Model, classes: int, window: int) -> ir.Model:
    """`network` is used up. `window` is its longest input, in samples."""
    model = ir.from_proto(recording.to_model_proto(ir_version=IR_VERSION))
    graph = model.graph
    for constant in np.array(window, np.int64), np.zeros(classes, np.float32):
        value = graph.inputs.pop(1)
        value.const_value, value.shape = ir.tensor(constant), ir.Shape(constant.shape)
        graph.register_initializer(value)
    graph.inputs[0].shape = ir.Shape(["samples"])
    graph.outputs[0].name, graph.outputs[0].shape = "probabilities", ir.Shape([classes])
    passes.InlinePass()(model)
    passes.ShapeInferencePass(strict_mode=False)(model)
    optimize(model)  # or ONNX Runtime would warn of the casts that ONNX Script leaves

    _move_into(graph, network.graph)
    for script in KERNELS:
        function = ir.serde.deserialize_function(script.to_function_proto())
        model.functions[function.identifier()] = function
    graph.opset_imports[RUNTIME.domain] = RUNTIME.version
    # PyTorch notes on each node the paths of the source files that it came from.
    tidy = (
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.ClearMetadataAndDocStringPass(),
        passes.NameFixPass(),
    )
    return ir.passes.Sequential(passes.InlinePass(), passes.RemoveUnusedFunctionsPass(), *tidy)(model).model


def _move_into(graph: ir.Graph, network: ir.Graph) -> None:
    """In place of the call that stands for it. Its weights go outside the loops."""
    (call,) = (node for node in graph.all_nodes() if node.op_type == "Network")
    assert call.graph is not None and call.inputs[0] is not None
    nodes, weights, result = list(network), list(network.initializers.values()), network.outputs.pop()
    network.inputs[0].replace_all_uses_with(call.inputs[0])
    network.initializers.clear()
    network.remove(nodes)
    for weight in weights:
        graph.register_initializer(weight)
    ir.convenience.replace_nodes_and_values(call.graph, call, [call], nodes, call.outputs, [result])
