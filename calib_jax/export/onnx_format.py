"""Converts a JAX function to ONNX, and runs the result."""

import base64
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from jax.extend import core

from calib_jax.errors import InputError
from calib_jax.export.onnx_graph import Graph
from calib_jax.export.onnx_rules import RULES

# Operations that only call another function, whose own operations take their place.
_CALLS = (
    *("jit", "pjit", "closed_call", "checkpoint", "remat2"),
    *("custom_jvp_call", "custom_vjp_call"),
)
_MAX_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, with room for the graph


def convert(
    function: Callable[..., dict[str, jax.Array]], name: str, inputs: jax.ShapeDtypeStruct
) -> bytes:
    """`function` returns its outputs by name, and the first size of `inputs` is symbolic."""
    names: list[str] = []

    def in_order(values: jax.Array) -> list[jax.Array]:
        names.extend(outputs := function(values))
        return list(outputs.values())

    traced, graph = jax.make_jaxpr(in_order)(inputs), Graph(name, inputs.shape[0])
    constants = map(_as_constant, traced.consts)
    if sum(x.nbytes for x in constants if isinstance(x, np.ndarray)) > _MAX_BYTES:
        raise InputError("An ONNX file can hold under 2 GB of weights. Use `format='stablehlo'`.")
    values = _write(graph, traced.jaxpr, traced.consts, [name])
    outputs = zip(values, traced.out_avals, strict=True)
    return graph.finish(inputs, dict(zip(names, outputs, strict=True)))


def load(content: bytes, name: str) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, {name: inputs}), strict=True))


def without_last_output(content: bytes) -> tuple[bytes, str]:
    """Returns the model with that output undeclared, and in base64 what declares it again.

    Protocol Buffers merges messages that follow each other, so a server appends the second to the
    first. Any other program sees only the outputs that it can use.
    """
    model, declaration = onnx.load_from_string(content), onnx.ModelProto()
    declaration.graph.output.append(model.graph.output.pop())
    return model.SerializeToString(), base64.b64encode(declaration.SerializeToString()).decode()


def _write(
    graph: Graph, program: Any, constants: Sequence[Any], inputs: Sequence[Any]
) -> list[Any]:
    """Whatever doesn't depend on the input, such as a dropout mask, is computed here and now."""
    values = dict(zip(program.constvars, map(_as_constant, constants), strict=True))
    values.update(zip(program.invars, inputs, strict=True))

    def read(variable: Any) -> Any:
        if isinstance(variable, core.Literal):
            return np.asarray(variable.val, getattr(variable.aval, "dtype", None))
        return values[variable]

    for equation in _needed(program):
        results = _results(graph, equation, [read(variable) for variable in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(variable) for variable in program.outvars]


def _needed(program: Any) -> list[Any]:
    """The equations that the outputs depend on. A model may compute more than it returns."""
    wanted, equations = {x for x in program.outvars if not isinstance(x, core.Literal)}, []
    for equation in reversed(program.eqns):
        if wanted.intersection(equation.outvars):
            wanted.update(x for x in equation.invars if not isinstance(x, core.Literal))
            equations.append(equation)
    return equations[::-1]


def _results(graph: Graph, equation: Any, inputs: list[Any]) -> list[Any]:
    primitive = equation.primitive
    if primitive.name in _CALLS:
        inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
        return _write(graph, getattr(inner, "jaxpr", inner), getattr(inner, "consts", ()), inputs)
    sizes = [size for variable in equation.outvars for size in variable.aval.shape]
    has_fixed_shape = all(isinstance(size, int) for size in sizes)
    is_constant = has_fixed_shape and not any(isinstance(x, str) for x in inputs)
    if is_constant and primitive.name != "dim_as_value":
        results = primitive.bind(*inputs, **equation.params)
        return [*map(_as_constant, results if primitive.multiple_results else [results])]
    try:
        if primitive.name not in RULES:
            raise NotImplementedError
        results = RULES[primitive.name](graph, equation, *inputs)
    except NotImplementedError:
        form = "this form of " if primitive.name in RULES else ""
        raise InputError(
            f"The network can't be exported to ONNX, because it uses {form}the operation "
            f"{primitive.name!r}. Write that layer another way, or use `format='stablehlo'`."
        ) from None
    return results if primitive.multiple_results else [results]


def _as_constant(value: Any) -> Any:
    """A NumPy array, except for a random key, which only JAX can hold."""
    is_key = jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)
    return value if is_key else np.asarray(value)
