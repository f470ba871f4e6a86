"""The migration of exported functions from version 1 to version 2. Neither format changes.

In version 1 a trace is {"inputs", "keywords", "shapeless", "outputs", "steps"}, and a step is
[name, values, positional parameters, dtype, shape], with one result. Several results were packed
along the last axis, and taken apart by "Part". A name in lower case is that of an operation.
"""

from typing import Any

Json = Any
_UNKNOWN = [None, None]

# By primitive: the names of its positional parameters. "_" is dropped.
_POSITIONAL = {
    "Slice": "starts steps", "SliceUpdate": "starts steps", "Concatenate": "axis",
    "AsStrided": "strides offset", "Gather": "folded", "Scatter": "mode folded",
    "ArgSort": "bits", "Sort": "bits", "SharedSum": "groups",
    "FFT": "rank inverse", "RealFFT": "rank inverse",
    "RMSNorm": "eps has_weight has_bias", "LayerNorm": "eps has_weight has_bias",
    "NormGradient": "eps has_weight centred", "RoPE": "dims traditional base scale",
    "ScaledDotProductAttention": "scale causal has_mask has_sinks",
    "AttentionGradient": "scale causal", "QuantizedMatmul": "transposed chooses",
    "Solve": "operation", "SolveTriangular": "upper", "PseudoInverse": "cutoff",
    "QR": "full", "Eigh": "vectors", "Eig": "vectors", "SVD": "vectors full",
    **dict.fromkeys(("Convolution", "ConvolutionWeights"),
                    "stride padding dilation spacing groups"),
    **dict.fromkeys(("Sum", "Prod", "Max", "Min", "ArgMax", "ArgMin"), "_ axes strategy"),
    **dict.fromkeys(("CumSum", "CumProd", "CumMax", "CumMin", "LogCumSumExp"), "_ axis"),
}  # fmt: skip
_RENAMED = {"Part": "AsStrided"}
# How many results were packed, where there are vectors.
_PACKED = {"LogDeterminant": 2, "LU": 3, "QR": 2, "Eigh": 2, "Eig": 2, "SVD": 3}


def _named(name: str, given: Json, dtype: str, shape: Json, shapes: Json) -> Json:
    """The parameters, with those that the types of the result and the inputs stood for."""
    params = dict(zip(_POSITIONAL.get(name, "").split(), given, strict=False))
    params.pop("_", None)
    if name in ("Full", "Reshape", "Broadcast", "Slice", "AsStrided"):
        params["shape"] = shape
    if name in ("AsType", "View", "Dequantize", "RandomBits"):
        params["dtype"] = dtype
    if name in ("Dequantize", "QuantizedMatmul"):
        params["format"] = dict(zip(("mode", "bits", "group"), given[-3:], strict=True))
    if "axes" in params:
        params["keepdims"] = len(shape) == len(shapes[0])
    match name:
        case "Transpose":
            params["axes"] = given
        case "SliceUpdate":
            params["shape"] = shapes[1]
        case "RandomBits":
            params["shape"] = shape[len(shapes[0]) - 1 :]
        case "RealFFT":
            params["length"] = (shape if params["inverse"] else shapes[0])[-1]
        case "Convolution" | "ConvolutionWeights":
            params["lengths"] = shape[1:-1]
    return params


class _Steps:
    def __init__(self, inputs: int) -> None:
        self.steps: list[Json] = []
        self._count = inputs

    def add(self, name: str, inputs: list[int], params: Json, outputs: int = 1) -> int:
        """The value of its first output."""
        step = {"primitive": name, "inputs": inputs, "params": params}
        self.steps.append(step | {"outputs": [_UNKNOWN] * outputs})
        self._count += outputs
        return self._count - outputs

    def operation(self, name: str, inputs: list[int], *arguments: int) -> int:
        given = [[*[{"array": None}] * len(inputs), *arguments], {"dict": {}}]
        return self.add("Operation", inputs, {"function": name, "arguments": given})

    def packed(self, parts: list[int], dtype: str, batch_rank: int) -> int:
        flat = []
        for part in parts:
            part = self.operation(
                "flatten", [self.operation("expand_dims", [part], -1)], batch_rank
            )
            flat.append(self.add("AsType", [part], {"dtype": dtype}))
        return self.add("Concatenate", flat, {"axis": batch_rank})

    def migrate(self, step: Json, inputs: list[int], shapes: Json) -> int:
        name, _, given, dtype, shape = step
        if name.islower():
            return self.add("Operation", inputs, {"function": name, "arguments": given})
        if name == "CrossEntropy":
            return self.operation("cross_entropy", inputs[1:3])
        name = _RENAMED.get(name, name)
        params = _named(name, given, dtype, shape, shapes)
        if name == "AttentionGradient":
            first = self.add(name, inputs, params, 3)
            parts = [self.operation("swapaxes", [first + i], 1, 2) for i in range(3)]
            return self.packed(parts, dtype, 0)
        if name in _PACKED:
            count = _PACKED[name] if params.get("vectors", True) else 1
            first = self.add(name, inputs, params, count)
            return self.packed([*range(first, first + count)], dtype, len(shape) - 1)
        return self.add(name, inputs, params)


def migrated(trace: Json, constants: Json) -> Json:
    """The trace in version 2. `constants` are the types of the file's."""
    steps = _Steps(len(trace["inputs"]))
    # By the number of a value in version 1: its number now, and its shape.
    known = {i: (i, shape) for i, (_, shape) in enumerate(trace["inputs"])}
    known |= {~i: (~i, shape) for i, (_, shape) in enumerate(constants)}
    for number, step in enumerate(trace["steps"], len(trace["inputs"])):
        inputs, shapes = ([known[value][i] for value in step[1]] for i in (0, 1))
        known[number] = steps.migrate(step, inputs, shapes), step[4]
        steps.steps[-1]["outputs"] = [step[3:]]
    outputs = [known[value][0] for value in trace["outputs"]]
    graph = {"inputs": trace["inputs"], "steps": steps.steps, "outputs": outputs}
    return {"keywords": trace["keywords"], "shapeless": trace["shapeless"], "graph": graph}
