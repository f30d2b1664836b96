"""How our own loop places arrays and functions on the devices."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "batch"
REPLICATED = PartitionSpec()
SHARDED = PartitionSpec(AXIS)

# XLA's default CPU fusions make convolutions' weight gradients several times slower on some
# processors. The option that cures it is experimental, so it is probed before use.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


def all_devices() -> Mesh:
    """A mesh ordered by host, so that each host's shard of a batch is contiguous."""
    devices = sorted(jax.devices(), key=lambda device: device.process_index)
    # Not jax.make_mesh: its explicit axes break dropout and indexing by a permutation.
    return Mesh(np.array(devices), (AXIS,))


def host_shard(batch_size: int, mesh: Mesh) -> range:
    """The places in a global batch that belong to this host's devices."""
    mine = np.flatnonzero([device in mesh.local_devices for device in mesh.devices])
    share = batch_size // mesh.size
    return range(mine[0] * share, (mine[-1] + 1) * share)


def replicate(tree: Any, mesh: Mesh) -> Any:
    """A copy on every device, of values that are the same on every host."""
    # Not device_put, which would send the values between hosts to compare them.
    return jax.make_array_from_process_local_data(
        NamedSharding(mesh, REPLICATED), jax.device_get(tree)
    )


def gather(tree: Any) -> Any:
    """Arrays that are split over the devices, whole and as NumPy, on every host."""
    return multihost_utils.process_allgather(tree, tiled=True)


def to_host(tree: Any) -> Any:
    """A NumPy copy of replicated arrays, which outlives their donation. Keys become their bits."""
    return jax.tree.map(lambda x: np.array(jax.random.key_data(x) if _is_key(x) else x), tree)


def from_host(tree: Any, like: Any, mesh: Mesh) -> Any:
    """Undoes `to_host(like)`."""

    def typed(array: jax.Array, old: jax.Array) -> jax.Array:
        return (
            jax.random.wrap_key_data(array, impl=jax.random.key_impl(old))
            if _is_key(old)
            else array
        )

    return jax.tree.map(typed, replicate(tree, mesh), like)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with our compiler options."""
    return jax.jit(function, compiler_options=compiler_options(), **options)


def shard_mapped(
    function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any, **options: Any
) -> Any:
    """Compiles a function of one device's shard; each argument is `REPLICATED` or `SHARDED`."""
    # With check_vma off, as under pmap, users' loops and branches need no device annotations.
    mapped = jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)
    return jit(mapped, **options)


def prefetched(results: Iterable[Any]) -> Iterator[Any]:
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
