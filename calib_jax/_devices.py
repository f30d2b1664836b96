"""How our own loop places arrays and functions on the devices."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "batch"
WHOLE = PartitionSpec()
SPLIT = PartitionSpec(AXIS)

# XLA's default CPU fusions make convolutions' weight gradients several times slower on some
# processors. The option that cures it is experimental, so it is probed before use.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def all_devices() -> Mesh:
    # Not jax.make_mesh: its explicit axes break dropout and indexing by a permutation.
    return Mesh(np.array(jax.devices()), (AXIS,))


def replicate(tree: Any, mesh: Mesh) -> Any:
    return jax.device_put(tree, NamedSharding(mesh, WHOLE))


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with our compiler options."""
    return jax.jit(function, compiler_options=compiler_options(), **options)


def spread(
    function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any, **options: Any
) -> Any:
    """Compiles a function of one device's share; each argument is `WHOLE` or `SPLIT`."""
    # With check_vma off, as under pmap, users' loops and branches need no device annotations.
    mapped = jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    return jit(mapped, **options)


def one_behind(results: Iterable[Any]) -> Iterator[Any]:
    """Fetches each result once the next is under way.

    The devices never idle, and the queue stays short: a long one deadlocks simulated devices.
    """
    for result, _ in itertools.pairwise(itertools.chain(results, [None])):
        yield jax.device_get(result)


@functools.cache
def compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda x: x + 1, compiler_options=_CPU_OPTIONS).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS
