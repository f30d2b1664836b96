"""How our own loop places arrays and functions on the devices."""

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "batch"
REPLICATED = PartitionSpec()
SHARDED = PartitionSpec(AXIS)

# These are XLA's internals, so they are tried before use.
_CPU_OPTIONS = {
    # The default fusions make convolutions' weight gradients far slower on some processors.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    # This pass would remove the barriers of `platforms.materialized` before they take effect.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,  # where the processor has it; the default is 256
}
_IS_DETERMINISTIC = contextvars.ContextVar("is_deterministic", default=False)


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


def to_host(tree: Any) -> Any:
    """A NumPy copy of replicated arrays, which outlives their donation. Keys become their bits."""
    return jax.tree.map(lambda x: np.array(jax.random.key_data(x) if _is_key(x) else x), tree)


def from_host(tree: Any, like: Any, mesh: Mesh) -> Any:
    """Undoes `to_host(like)`."""

    def typed(array: jax.Array, old: jax.Array) -> jax.Array:
        if not _is_key(old):
            return array
        return jax.random.wrap_key_data(array, impl=jax.random.key_impl(old))

    return jax.tree.map(typed, replicate(tree, mesh), like)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with our compiler options."""
    exact = {"xla_gpu_deterministic_ops": True} if is_deterministic() else {}
    return jax.jit(function, compiler_options=compiler_options() | exact, **options)


@contextlib.contextmanager
def deterministic(is_on: bool) -> Iterator[None]:
    """Functions that `jit` makes inside the block use only a GPU's repeatable kernels."""
    token = _IS_DETERMINISTIC.set(is_on)
    try:
        yield
    finally:
        _IS_DETERMINISTIC.reset(token)


def is_deterministic() -> bool:
    return _IS_DETERMINISTIC.get()


def over_shards(function: Callable[..., Any], mesh: Mesh, inputs: Any) -> Callable[..., Any]:
    """Maps a function over the devices. Inputs are `REPLICATED` or `SHARDED`, results the first."""
    # With check_vma off, as under pmap, users' loops and branches need no device annotations.
    return jax.shard_map(
        function, mesh=mesh, in_specs=inputs, out_specs=REPLICATED, check_vma=False
    )


def constrain(tree: Any, mesh: Mesh, spec: PartitionSpec) -> Any:
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, spec))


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
        jax.jit(jax.lax.optimization_barrier, compiler_options=_CPU_OPTIONS).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _CPU_OPTIONS
