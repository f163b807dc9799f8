"""An ONNX graph of standard operators, with an input for each part of the observation."""

import io
import json
import math
import warnings
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rlnb._util.version import VERSION
from rlnb._util.wording import missing_extra
from rlnb.policy.export.interface import distinct, header, identifier, part_name
from rlnb.policy.export.lowering import in_order, lower
from rlnb.policy.export.program import Step, Value
from rlnb.policy.reading import leaves
from rlnb.policy.spec import PolicySpec

OPSET, IR_VERSION = 14, 7  # old enough for MATLAB's importers
NO_ACTION = -(2**63)  # Integers have no NaN.

# The steps that are one operator with no attributes. `_Graph.add` has the others.
STEPS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "equal": "Equal",
    "matmul": "MatMul",
    "absolute": "Abs",
    "maximum": "Max",
    "minimum": "Min",
    "rint": "Round",
    "sqrt": "Sqrt",
    "tanh": "Tanh",
    "where": "Where",
}


def files(policy: PolicySpec, path: Path) -> dict[Path, bytes]:
    if not find_spec("onnx") or (policy.encoder and not find_spec("onnxruntime")):
        raise missing_extra("Export to ONNX", ["onnx", "onnxruntime"], "onnx")
    from onnx import helper

    parts, actions, graph = in_order(policy.layout), policy.actions, _Graph(policy)
    inputs, values = [], []
    names = distinct(map(part_name, parts))
    for name, part, (_, space) in zip(names, parts, leaves(policy.layout.space), strict=True):
        inputs.append(_declare(name, space.dtype, part.shape))
        values.append(Value.input(name, math.prod(part.shape), space.dtype))
    program = lower(policy, values)
    for step in program.steps:
        graph.results[step] = graph.add(step, program.constants.get(step))

    action, is_whole = graph.results[program.action], actions.dtype.kind != "f"
    usage = (
        "The inputs and the output have the shapes of their spaces, after an axis for the batch."
    )
    if is_whole:
        is_number = graph.node("Equal", action, action)
        action = graph.node("Where", is_number, action, graph.constant(float(NO_ACTION)))
    dtype = np.int64 if is_whole else actions.dtype
    graph.node(
        "Reshape", graph.cast(action, dtype), graph.constant([-1, *actions.shape]), to_name="action"
    )
    outputs = [_declare("action", dtype, actions.shape)]
    if mask := program.mask:
        inputs.append(_declare("mask", bool, (mask.size,)))
    if memory := program.memory:
        usage += " Give zeros for memory at the start of an episode, and then the last next_memory."
        graph.node("Identity", graph.results[memory], to_name="next_memory")
        inputs.append(_declare("memory", memory.dtype, (memory.size,)))
        outputs.append(_declare("next_memory", memory.dtype, (memory.size,)))

    failure = f"every element of that row's action is {NO_ACTION if is_whole else 'NaN'}."
    model = helper.make_model(
        helper.make_graph(graph.nodes, identifier(path.stem), inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="rlnb",
        producer_version=VERSION,
        doc_string="\n".join(header(policy, usage, failure)),
    )
    told = asdict(policy.labels).items()
    helper.set_model_props(model, {name: json.dumps(value) for name, value in told if value})
    return {path: model.SerializeToString(deterministic=True)}


def _declare(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    from onnx import helper

    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


class _Graph:
    """Every value is a matrix with a row for each observation. Methods return its name."""

    def __init__(self, policy: PolicySpec) -> None:
        import onnx

        self._onnx, self._policy = onnx, policy
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.results: dict[Step, str] = {}

    def node(self, op: str, *inputs: str, to_name: str = "", **attributes: Any) -> str:
        name = to_name or f"{op.lower()}_{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any, name: str | None = None) -> str:
        name = name or f"value_{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(np.asarray(values), name))
        return name

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def add(self, step: Step, name: str | None) -> str:
        operands = [self.results[operand] for operand in step.operands]
        x = operands[0] if operands else ""
        match step.op:
            case "input":
                x = self.node("Flatten", step.detail)
                return self.cast(x, step.dtype) if step.detail == "mask" else x
            case "number" | "constant" | "matrix":
                return self.constant(step.detail, name)
            case "astype":
                return self.cast(x, step.dtype)
            case "slice":
                ends = step.detail, step.detail + step.size
                return self.node("Slice", x, *(self.constant([number]) for number in (*ends, 1)))
            case "take":
                return self.node("Gather", x, self.constant(step.detail), axis=1)
            case "concatenate":
                return self.node("Concat", *operands, axis=1)
            case "expm1":
                return self.node("Sub", self.node("Exp", x), self.constant(step.dtype.type(1)))
            case "sum":
                return self.node("ReduceSum", x, self.constant([1]))
            case "all":
                return self.cast(self.node("ReduceMin", self.cast(x, np.float32), axes=[1]), bool)
            case "argmax":
                return self.cast(self.node("ArgMax", x, axis=1), step.dtype)
            case "encoder":
                encoder = self._onnx.load_from_string(_encoder(self._policy))
                graph = self._onnx.compose.add_prefix_graph(encoder.graph, "encoder_")
                self.node("Identity", x, to_name=graph.input[0].name)
                self.nodes += graph.node
                self.constants += graph.initializer
                return str(graph.output[0].name)
        return self.node(STEPS[step.op], *operands)


def _encoder(policy: PolicySpec) -> bytes:
    """The encoder as torch traces it, once that is seen to hold for other inputs too."""
    import onnxruntime
    import torch

    from rlnb.policy.encoders import restore

    assert policy.encoder
    module = restore(policy.layout, policy.encoder.factory, policy.encoder.weights)
    rng, file = np.random.default_rng(0), io.BytesIO()
    example, *trials = (
        rng.uniform(low, high, (rows, policy.layout.width)).astype(np.float32)
        for rows, low, high in [(2, 0, 1), (1, 0, 1), (1, -3, 0), (5, -3, 3)]
    )
    try:
        with warnings.catch_warnings():
            # The newer exporter cannot write an opset this old.
            warnings.simplefilter("ignore", DeprecationWarning)
            torch.onnx.export(
                module,
                (torch.tensor(example),),
                file,  # type: ignore[arg-type]
                input_names=["inputs"],
                dynamic_axes={"inputs": {0: "batch"}},
                opset_version=OPSET,
                dynamo=False,
            )
        session = onnxruntime.InferenceSession(file.getvalue())
        for inputs in trials:
            theirs, ours = session.run(None, {"inputs": inputs})[0], module(torch.tensor(inputs))
            torch.testing.assert_close(torch.tensor(theirs), ours, rtol=1e-3, atol=1e-3)
    except Exception as error:
        raise ValueError(
            f"This policy's encoder does not carry over to ONNX opset {OPSET}: {error}\nUse only "
            "operators of that opset, torch.where in place of an `if` on values, and x.shape[0] in "
            "place of len(x). policy.to_torch() gives the module for other ways of export."
        ) from error
    return file.getvalue()
