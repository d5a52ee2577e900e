"""Export the encoder as an ONNX file with 8-bit weights."""

import copy
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic

from canon_core.common.types import Array
from canon_core.perception.encoder import VIEW_SIZE_PIXELS
from canon_core.training.encoder.model import EMBEDDING_WIDTH, EncoderNetwork, TransformerBlock

INPUT_NAMES = ("color", "relative_depth", "normal")
OUTPUT_NAMES = ("embeddings", "patch_tokens", "patch_indices")
_CATEGORY_GRAPH = """
category (float[views, 3, 4, 384] embeddings) => (float[views, C] category_logits, float[769, C] category_layer)
<int64[2] category_starts = {2, 0}, int64[2] category_ends = {3, 2}, int64[2] category_axes = {1, 2},
 int64[4] category_pads = {0, 0, 0, 1}, float category_one = {1}>
{
    category_tokens = Slice(embeddings, category_starts, category_ends, category_axes)
    category_features = Flatten(category_tokens)
    category_inputs = Pad(category_features, category_pads, category_one)
    category_logits = MatMul(category_inputs, category_weights)
    category_layer = Identity(category_weights)
}
"""


def export_onnx(network: EncoderNetwork, path: Path, credit: str) -> None:
    """Write a quantized copy of `network` to `path`, with `credit` as the model's doc string."""
    network, size = copy.deepcopy(network).cpu().eval(), VIEW_SIZE_PIXELS
    for block in network.modules():
        if isinstance(block, TransformerBlock):
            block.fold_norms()
    example = torch.zeros(2, size, size, 3), torch.zeros(2, size, size), torch.zeros(2, size, size, 3)
    shapes = [{0: torch.export.Dim("views")}] * len(example)
    program = torch.onnx.export(
        network,
        example,
        input_names=INPUT_NAMES,
        output_names=OUTPUT_NAMES,
        dynamic_shapes=shapes,
        verbose=False,
        opset_version=20,
    )
    assert program is not None
    model = program.model_proto
    for item in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        item.ClearField("metadata_props")  # stack traces, with the paths of the machine that made the file
    model.graph.ClearField("value_info")
    model.doc_string = credit
    matmul_nodes = [node for node in model.graph.node if node.op_type == "MatMul"]
    widths = {tensor.name: max(tensor.dims, default=0) for tensor in model.graph.initializer}
    # The first block's MLP has activation outliers, and would cause most of the quantization error.
    excluded = [node.name for node in matmul_nodes if widths.get(node.input[1]) == 4 * EMBEDDING_WIDTH][:2]
    with tempfile.TemporaryDirectory() as temporary_directory:
        onnx.save(model, float_path := Path(temporary_directory, "float32.onnx"))
        # With 7 of the 8 bits, processors without VNNI cannot overflow, so their results are the same.
        quantize_dynamic(float_path, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=excluded)


def write_category_layer(path: Path, category_names: Sequence[str], layer: Array) -> None:
    """Add the category outputs to the ONNX file at `path`, or replace them.

    `layer` (POOLED_FEATURE_SIZE + 1, C) maps a view's pooled features to logits, and has the bias in its last row.
    """
    model, addition = onnx.load(path), onnx.parser.parse_graph(_CATEGORY_GRAPH)
    graph, weights = model.graph, onnx.numpy_helper.from_array(layer.astype(np.float32), "category_weights")
    if graph.initializer[-1].name == weights.name:
        graph.initializer.pop()
    else:
        graph.node.extend(addition.node)
        graph.initializer.extend(addition.initializer)
        graph.output.insert(1, addition.output[0])
        graph.output.append(addition.output[1])
    graph.initializer.append(weights)
    onnx.helper.set_model_props(model, {"categories": json.dumps(list(category_names))})
    onnx.save(model, path)
