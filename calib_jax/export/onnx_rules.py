"""How each of JAX's primitive operations is written in ONNX.

A rule takes the graph, the equation and its inputs, and returns its output. It raises
`NotImplementedError` for a form of the operation that it would get wrong.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from calib_jax.export.onnx_graph import Graph, Value, element_type, integers

_SAME_NAME = (
    "add sub mul div max min pow neg abs sign floor ceil exp log tanh sqrt erf sin cos and or not"
)
_SAME_MEANING = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **dict.fromkeys(("stop_gradient", "copy", "name", "sharding_constraint"), "Identity"),
    **{"add_any": "Add", "logistic": "Sigmoid", "eq": "Equal"},
    **{"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
}


def _operator(name: str, graph: Graph, equation: Any, *inputs: Value) -> Value:
    return graph.add(name, *inputs)


def _number(value: float, equation: Any) -> np.ndarray:
    return np.array(value, equation.invars[0].aval.dtype)


def _shape_of_result(equation: Any) -> tuple[Any, ...]:
    return equation.outvars[0].aval.shape


def _reshape(graph: Graph, equation: Any, x: Value, *_: Value) -> Value:
    order = equation.params.get("dimensions") if equation.primitive.name == "reshape" else None
    return graph.reshape(graph.transpose(x, order or ()), _shape_of_result(equation))


def _broadcast(graph: Graph, equation: Any, x: Value, *_: Value) -> Value:
    shape = _shape_of_result(equation)
    axes = equation.params["broadcast_dimensions"]
    sizes = dict(zip(axes, equation.invars[0].aval.shape, strict=True))
    aligned = tuple(sizes.get(axis, 1) for axis in range(len(shape)))
    x = graph.reshape(x, aligned)
    return x if aligned == shape else graph.add("Expand", x, graph.shape(shape))


def _reduce(name: str, graph: Graph, equation: Any, x: Value) -> Value:
    return graph.add(name, x, integers(equation.params["axes"]), keepdims=0, noop_with_empty_axes=1)


def _select(graph: Graph, equation: Any, condition: Value, *cases: Value) -> Value:
    if equation.invars[0].aval.dtype != bool or len(cases) != 2:
        raise NotImplementedError
    return graph.add("Where", condition, cases[1], cases[0])


def _slice(graph: Graph, equation: Any, x: Value) -> Value:
    starts, ends = (graph.shape(equation.params[x]) for x in ("start_indices", "limit_indices"))
    rank = len(_shape_of_result(equation))
    strides = integers(equation.params["strides"] or [1] * rank)
    return graph.add("Slice", x, starts, ends, integers(range(rank)), strides)


def _reverse(graph: Graph, equation: Any, x: Value) -> Value:
    axes = equation.params["dimensions"]
    backwards, before_the_first = (integers([n] * len(axes)) for n in (-1, -(2**63) + 1))
    return graph.add("Slice", x, backwards, before_the_first, integers(axes), backwards)


def _gather(graph: Graph, equation: Any, x: Value, indices: Value) -> Value:
    """Indexing with plain numbers, such as `x[:, 0]`, takes this form when a size is symbolic."""
    if isinstance(indices, str) or indices.ndim != 1:
        raise NotImplementedError
    by_axis = dict(zip(equation.params["dimension_numbers"].start_index_map, indices, strict=True))
    starts = [by_axis.get(axis, 0) for axis in range(equation.invars[0].aval.ndim)]
    return graph.reshape(_dynamic_slice(graph, equation, x, *starts), _shape_of_result(equation))


def _dynamic_slice(graph: Graph, equation: Any, x: Value, *starts: Any) -> Value:
    sizes, whole = equation.params["slice_sizes"], equation.invars[0].aval.shape
    if any(isinstance(start, str) for start in starts):
        raise NotImplementedError
    firsts = [*map(int, starts)]
    # JAX has several ways to treat a window that overhangs, so none is guessed.
    for first, size, limit in zip(firsts, sizes, whole, strict=True):
        if first and not (isinstance(limit, int) and 0 <= first <= limit - size):
            raise NotImplementedError
    ends = [first + size for first, size in zip(firsts, sizes, strict=True)]
    return graph.add("Slice", x, integers(firsts), graph.shape(ends))


def _split(graph: Graph, equation: Any, x: Value) -> list[Value]:
    ends, axis = np.cumsum([0, *equation.params["sizes"]]), integers([equation.params["axis"]])
    return [
        graph.add("Slice", x, integers(ends[i : i + 1]), integers(ends[i + 1 : i + 2]), axis)
        for i in range(len(ends) - 1)
    ]


def _pad(graph: Graph, equation: Any, x: Value, filler: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise NotImplementedError
    return graph.add("Pad", x, integers([*before, *after]), filler)


def _dot(graph: Graph, equation: Any, left: Value, right: Value) -> Value:
    """Any contraction, as one batched matrix product."""
    summed, batched = equation.params["dimension_numbers"]
    matrices = []
    for side, value in enumerate((left, right)):
        shape = equation.invars[side].aval.shape
        free = [axis for axis in range(len(shape)) if axis not in (*summed[side], *batched[side])]
        groups = (free, summed[side]) if side == 0 else (summed[side], free)
        value = graph.transpose(value, [*batched[side], *groups[0], *groups[1]])
        sizes = [math.prod(shape[axis] for axis in axes) for axes in groups]
        matrices.append(graph.reshape(value, [*(shape[axis] for axis in batched[side]), *sizes]))
    return graph.reshape(graph.add("MatMul", *matrices), _shape_of_result(equation))


def _convolve(graph: Graph, equation: Any, x: Value, kernel: Value) -> Value:
    params = equation.params
    before, after = zip(*params["padding"], strict=True)
    if {*params["lhs_dilation"], params["batch_group_count"]} != {1} or min(before + after) < 0:
        raise NotImplementedError
    input_order, kernel_order, output_order = params["dimension_numbers"]
    result = graph.add(
        "Conv",
        graph.transpose(x, input_order),
        graph.transpose(kernel, kernel_order),
        strides=params["window_strides"],
        pads=[*before, *after],
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(result, np.argsort(output_order).tolist())


def _pool(graph: Graph, equation: Any, x: Value) -> Value:
    params, shape = equation.params, equation.invars[0].aval.shape
    windows, strides = params["window_dimensions"], params["window_strides"]
    padding = params["padding"]
    # ONNX pools all axes but the first two, so those that aren't pooled are merged in front.
    pooled = [i for i in range(len(shape)) if (windows[i], strides[i], *padding[i]) != (1, 1, 0, 0)]
    others = [axis for axis in range(len(shape)) if axis not in pooled]
    if {*params["base_dilation"], *params["window_dilation"]} != {1} or not (pooled and others):
        raise NotImplementedError
    front = [math.prod(shape[axis] for axis in others[:-1]), shape[others[-1]]]
    x = graph.transpose(x, [*others, *pooled])
    x = x if len(others) == 2 else graph.reshape(x, [*front, *(shape[axis] for axis in pooled)])
    attributes: dict[str, Any] = {
        "kernel_shape": [windows[axis] for axis in pooled],
        "strides": [strides[axis] for axis in pooled],
        "pads": [padding[axis][side] for side in (0, 1) for axis in pooled],
    }
    if equation.primitive.name == "reduce_window_max":
        x = graph.add("MaxPool", x, **attributes)
    else:
        x = graph.add("AveragePool", x, count_include_pad=1, **attributes)
        x = graph.add("Mul", x, _number(math.prod(windows), equation))
    result = _shape_of_result(equation)
    x = x if len(others) == 2 else graph.reshape(x, [result[axis] for axis in (*others, *pooled)])
    return graph.transpose(x, np.argsort([*others, *pooled]).tolist())


RULES: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_operator, operator) for name, operator in _SAME_MEANING.items()},
    **{
        f"reduce_{x}": functools.partial(_reduce, f"Reduce{x.capitalize()}")
        for x in ("sum", "max", "min")
    },
    **dict.fromkeys(("reshape", "squeeze"), _reshape),
    **dict.fromkeys(("reduce_window_max", "reduce_window_sum"), _pool),
    "broadcast_in_dim": _broadcast,
    "select_n": _select,
    "slice": _slice,
    "rev": _reverse,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "split": _split,
    "pad": _pad,
    "dot_general": _dot,
    "conv_general_dilated": _convolve,
    "is_finite": lambda graph, e, x: graph.add("Less", graph.add("Abs", x), _number(np.inf, e)),
    "transpose": lambda graph, e, x: graph.transpose(x, e.params["permutation"]),
    "concatenate": lambda graph, e, *xs: graph.add("Concat", *xs, axis=e.params["dimension"]),
    "convert_element_type": lambda graph, e, x: graph.add(
        "Cast", x, to=element_type(e.params["new_dtype"])
    ),
    "ne": lambda graph, e, x, y: graph.add("Not", graph.add("Equal", x, y)),
    "square": lambda graph, e, x: graph.add("Mul", x, x),
    "integer_pow": lambda graph, e, x: graph.add("Pow", x, _number(e.params["y"], e)),
    "rsqrt": lambda graph, e, x: graph.add("Reciprocal", graph.add("Sqrt", x)),
    "erfc": lambda graph, e, x: graph.add("Sub", _number(1, e), graph.add("Erf", x)),
    "expm1": lambda graph, e, x: graph.add("Sub", graph.add("Exp", x), _number(1, e)),
    "log1p": lambda graph, e, x: graph.add("Log", graph.add("Add", x, _number(1, e))),
    "clamp": lambda graph, e, low, x, high: graph.add("Min", graph.add("Max", x, low), high),
}
