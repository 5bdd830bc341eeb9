"""The encoder as an ONNX graph, built node by node after clip/image_tower.py."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from cmlreid_jax.clip.architecture import (
    LAYER_NORM_EPSILON,
    PIXEL_MEAN,
    PIXEL_STD,
    QUICK_GELU_SLOPE,
    Tower,
)
from cmlreid_jax.clip.weights import Params
from cmlreid_jax.config.settings import Model
from cmlreid_jax.errors import InputError
from cmlreid_jax.serving.weights import Weights

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime reads it on import.
try:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper
except ImportError as error:
    raise InputError(
        f"Exporting to ONNX needs two more packages ({error}). Install the extra [onnx], or run "
        "`pip install onnx onnxruntime`."
    ) from error

INPUT = "pixels: uint8 (batch, height, width, 3); the model applies range, mean and std"
OUTPUT = "embeddings: float32 (batch, width), of length 1"
OPSET, IR_VERSION = 17, 8  # The oldest with LayerNormalization, so that most runtimes load it.


def write(weights: Weights, description: dict[str, Any], path: Path) -> None:
    model, graph = weights.model, _Graph()
    _add_tower(graph, model, weights.params)
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", *model.size, 3])
    embeddings = helper.make_tensor_value_info(
        "embeddings", TensorProto.FLOAT, ["batch", model.shapes.embedding]
    )
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "encoder", [pixels], [embeddings], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="cmlreid-jax",
    )
    helper.set_model_props(proto, {"cmlreid": json.dumps(description)})
    path.write_bytes(proto.SerializeToString())


def embed(path: Path, weights: Weights, pixels: np.ndarray) -> np.ndarray:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {"pixels": pixels})[0]


class _Graph:
    """Calling it adds a node. An input is an earlier result's name, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def dense(self, values: str, layer: Params) -> str:
        return self("Add", self("MatMul", values, layer["kernel"]), layer["bias"])

    def norm(self, values: str, layer: Params) -> str:
        return self(
            "LayerNormalization", values, layer["scale"], layer["bias"], epsilon=LAYER_NORM_EPSILON
        )

    def _constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant_{len(self.constants)}"
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        self.constants.append(numpy_helper.from_array(array, name))
        return name


def _add_tower(graph: _Graph, model: Model, params: Params) -> None:
    shape, patch = model.shapes.image, model.shapes.patch
    rows, columns = model.height // patch, model.width // patch
    pixels = graph("Div", graph("Cast", "pixels", to=TensorProto.FLOAT), 255.0)
    pixels = graph("Div", graph("Sub", pixels, PIXEL_MEAN), PIXEL_STD)
    # In a Reshape, 0 keeps that axis's length: the batch's is never written down.
    patches = graph("Reshape", pixels, [0, rows, patch, columns, patch * 3])
    patches = graph("Transpose", patches, perm=[0, 1, 3, 2, 4])
    patches = graph("Reshape", patches, [0, rows * columns, patch * patch * 3])
    # A row of zeros makes room for the class token, which comes with the positions.
    tokens = graph("Pad", graph("MatMul", patches, params["patches"]["kernel"]), [0, 1, 0, 0, 0, 0])
    positions = params["positions"].copy()
    positions[0] += params["class_token"]
    tokens = graph.norm(graph("Add", tokens, positions), params["input_norm"])
    for index in range(shape.layers):
        is_last = index == shape.layers - 1
        tokens = _add_block(graph, tokens, params[f"block_{index}"], shape, class_only=is_last)
    pooled = graph.norm(graph("Flatten", tokens), params["final_norm"])
    features = graph("MatMul", pooled, params["projection"]["kernel"])
    length = graph("Max", graph("ReduceL2", features, axes=[1]), 1e-12)
    graph("Div", features, length, output="embeddings")


def _add_block(graph: _Graph, tokens: str, block: Params, shape: Tower, class_only: bool) -> str:
    depth = shape.width // shape.heads

    def by_head(values: str, third: int, order: list[int]) -> str:
        layer = {name: np.split(array, 3, -1)[third] for name, array in block["qkv"].items()}
        split = graph("Reshape", graph.dense(values, layer), [0, 0, shape.heads, depth])
        return graph("Transpose", split, perm=order)

    asking = normed = graph.norm(tokens, block["attention_norm"])
    if class_only:
        tokens, asking = (graph("Slice", values, [0], [1], [1]) for values in (tokens, normed))
    scores = graph("MatMul", by_head(asking, 0, [0, 2, 1, 3]), by_head(normed, 1, [0, 2, 3, 1]))
    shares = graph("Softmax", graph("Mul", scores, depth**-0.5))
    mixed = graph("MatMul", shares, by_head(normed, 2, [0, 2, 1, 3]))
    mixed = graph("Reshape", graph("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, shape.width])
    tokens = graph("Add", tokens, graph.dense(mixed, block["attention_out"]))

    hidden = graph.dense(graph.norm(tokens, block["mlp_norm"]), block["mlp_in"])
    hidden = graph("Mul", hidden, graph("Sigmoid", graph("Mul", hidden, QUICK_GELU_SLOPE)))
    return graph("Add", tokens, graph.dense(hidden, block["mlp_out"]))
