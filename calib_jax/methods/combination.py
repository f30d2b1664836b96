"""Combines several methods into one."""

import collections
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from calib_jax.errors import InputError
from calib_jax.types import Batch, Context, DataInfo, Info, LossResult, Method, Stage, defines

_STATE_FIELDS = ("init", "update", "measure", "adapt", "num_probes", "probe_names")


def combine(*methods: Method, **named: Method) -> Method:
    """Combines methods, such as AutoLabel's soft labels with MIT's loss.

    Their `prepare` functions run in order. At most one may define the loss, and its `outputs` go to
    every `update`. Each method sees its own state and parameters. If two log the same key from
    `adapt`, the later one's gets a suffix, as in `autolabel/table_2`.

    Args:
      *methods: the methods, in order.
      **named: further methods, as a config gives them. They follow in alphabetical order.

    Returns:
      A `Method`. If several of the methods have state or parameters, it holds a tuple of theirs.

    Example:
      >>> from calib_jax import augmentations, methods
      >>> both = combine(methods.autolabel(augmentations.augmix()), methods.mit())
    """
    parts = _Combination([*methods, *(named[name] for name in sorted(named))])
    if (count := len(parts.defining("loss"))) > 1:
        raise InputError(
            f"These methods can't be combined: {count} of them define the loss, and only one may."
        )
    # A function that no part defines keeps its default, so that the step can skip it.
    functions: dict[str, Any] = {
        name: getattr(parts, name)
        for name in ("init", "init_params", "prepare", "loss", "update", "measure", "adapt")
        if parts.defining(name)
    }
    return Method(
        **functions,
        num_probes=max((x.num_probes for x in parts.methods), default=0),
        probe_names=next((x.probe_names for x in parts.methods if x.probe_names), ()),
        needs=tuple(dict.fromkeys(need for x in parts.methods for need in x.needs)),
        batch_multiple=math.lcm(*(x.batch_multiple for x in parts.methods)),
        needs_float32=any(x.needs_float32 for x in parts.methods),
        warning_without_stages="".join(x.warning_without_stages for x in parts.methods),
    )


class _Combination:
    """The combined functions. With a single owner, the state or parameters are not wrapped."""

    def __init__(self, methods: list[Method]):
        self.methods = methods
        self._stateful = self.defining(*_STATE_FIELDS)
        self._trainable = self.defining("init_params")

    def defining(self, *fields: str) -> list[int]:
        return [index for index, method in enumerate(self.methods) if defines(method, *fields)]

    def init(self, data_info: DataInfo) -> Any:
        return _pack([self.methods[index].init(data_info) for index in self._stateful])

    def init_params(self, key: jax.Array, data_info: DataInfo) -> Any:
        keys = [key, *(jax.random.fold_in(key, n) for n in range(1, len(self._trainable)))]
        owners = (self.methods[index] for index in self._trainable)
        return _pack([x.init_params(key, data_info) for x, key in zip(owners, keys, strict=True)])

    def prepare(self, context: Context, batch: Batch) -> Batch:
        for method, own in self._with_contexts(self.defining("prepare"), context):
            batch = method.prepare(own, batch)
        return batch

    def loss(self, context: Context, stages: Sequence[Stage], batch: Batch) -> LossResult:
        ((method, own),) = self._with_contexts(self.defining("loss"), context)
        return method.loss(own, stages, batch)

    def update(self, context: Context, batch: Batch, outputs: Any) -> Any:
        parts = self._with_contexts(self._stateful, context)
        return _pack([method.update(own, batch, outputs) for method, own in parts])

    def measure(self, context: Context, batch: Batch, probe: jax.Array) -> Any:
        most = max(method.num_probes for method in self.methods)
        sums = []
        for method, own in self._with_contexts(self._stateful, context):
            measure = functools.partial(method.measure, own, batch, probe)
            if 0 < method.num_probes < most:  # it sits out the probes that only others have
                zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(measure))
                sums.append(jax.lax.cond(probe < method.num_probes, measure, lambda z=zeros: z))
            else:
                sums.append(measure())
        return _pack(sums)

    def adapt(self, context: Context, sums: Any) -> tuple[Any, Info]:
        states: list[Any] = []
        logged: Info = collections.OrderedDict()  # JAX would sort a plain dict's keys
        parts = self._with_contexts(self._stateful, context)
        for index, (method, own) in zip(self._stateful, parts, strict=True):
            stacked = _unpack(sums, self._stateful, index)
            own_sums = jax.tree.map(lambda x, count=method.num_probes: x[:count], stacked)
            state, info = method.adapt(own, own_sums)
            states.append(state)
            suffix = f"_{len(states)}" if info.keys() & logged.keys() else ""
            logged |= {name + suffix: value for name, value in info.items()}
        return _pack(states), logged

    def _with_contexts(
        self, indices: list[int], context: Context
    ) -> Iterator[tuple[Method, Context]]:
        for position, index in enumerate(indices):
            # The first draws what it would alone, so that runs with one seed stay paired.
            keyed = context.fold_in(position) if position else context
            state = _unpack(context.state, self._stateful, index)
            params = _unpack(context.params, self._trainable, index)
            yield self.methods[index], keyed.replace(state=state, params=params)


def _pack(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


def _unpack(packed: Any, owners: list[int], index: int) -> Any:
    """A method's own part. One that owns no part may read the whole."""
    is_wrapped = len(owners) > 1 and index in owners and packed is not None
    return packed[owners.index(index)] if is_wrapped else packed
