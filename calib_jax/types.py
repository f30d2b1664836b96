"""The records through which methods, data and the train step meet."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax._keys import subkey
from calib_jax.losses import cross_entropy

__all__ = ["Augmentation", "Batch", "Context", "DataInfo", "Method", "Stage"]

Info = dict[str, jax.Array]
NEEDS = ("mean_image", "mean_label", "partner", "unit_range")


class Record:
    """Gives a frozen dataclass `replace`."""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch(Record):
    """One device's examples; a pytree.

    Attributes:
      inputs: `[B, ...]`. Images are `[B, H, W, C]` floats in [0, 1].
      labels: `[B]` integers.
      targets: `[B, K]` distributions, at first one-hot.
      mask: `[B]`, false on padding. Only evaluation pads.
      ids: `[B]`, each example's row in its source.
      extras: further `[B, ...]` arrays by name, such as `buckets`.
    """

    inputs: jax.Array
    labels: jax.Array
    targets: jax.Array
    mask: jax.Array
    ids: jax.Array
    extras: dict[str, jax.Array] = dataclasses.field(default_factory=dict)

    @classmethod
    def create(cls, inputs: ArrayLike, labels: ArrayLike, num_classes: int) -> Self:
        """A full batch with one-hot targets. Leading axes, such as pmap's, are kept."""
        _checks.integer("num_classes", num_classes, at_least=2)
        labels = jnp.asarray(labels)
        return cls(
            inputs=jnp.asarray(inputs),
            labels=labels,
            targets=jax.nn.one_hot(labels, num_classes),
            mask=jnp.ones(labels.shape, bool),
            ids=jnp.arange(labels.size).reshape(labels.shape),
        )

    def with_extras(self, **extras: jax.Array) -> Self:
        return self.replace(extras={**self.extras, **extras})


def _no_model(inputs: jax.Array) -> jax.Array:
    raise TypeError("This method calls the model: pass predict= when you make the Context.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context(Record):
    """What a method may read. Make it inside the compiled function that uses it.

    Attributes:
      key: this device's random key.
      shared_key: a key that is the same on every device, for one draw a batch.
      num_classes: K.
      state: the method's own state, from `init` or the latest `adapt`.
      step: the number of steps already taken.
      num_steps: the number of steps in the whole run.
      axis_name: the axis over devices, or None.
      predict: the frozen model in evaluation mode, from inputs to logits.
    """

    key: jax.Array
    shared_key: jax.Array
    num_classes: int
    state: Any = None
    step: ArrayLike = 0
    num_steps: ArrayLike = 1
    axis_name: str | None = None
    predict: Callable[[jax.Array], jax.Array] = _no_model

    def fold_in(self, number: ArrayLike) -> Self:
        """This context with fresh keys, for a second independent draw."""
        # Through a subkey, because fold_in(key, i) is also the i-th key of split(key).
        return self.replace(
            key=jax.random.fold_in(subkey(self.key, "fold in"), number),
            shared_key=jax.random.fold_in(subkey(self.shared_key, "fold in"), number),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataInfo(Record):
    """What `Method.init` knows of the data.

    Attributes:
      num_classes: K.
      input_shape: the shape of one example.
      mean_image: the training split's mean input, if the method `needs` it.
      mean_label: its `[K]` class frequencies, likewise.
    """

    num_classes: int
    input_shape: tuple[int, ...]
    mean_image: ArrayLike | None = None
    mean_label: ArrayLike | None = None

    def __post_init__(self) -> None:
        _checks.integer("num_classes", self.num_classes, at_least=2)


class Stage(Protocol):
    """A part of the network in training mode. Equal keys give equal dropout masks."""

    def __call__(self, x: Any, key: jax.Array | None = None) -> Any: ...


def _no_state(data_info: DataInfo) -> Any:
    return None


def _unchanged(context: Context, batch: Batch) -> Batch:
    return batch


def _erm_loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
    return cross_entropy(forward(stages, batch.inputs), batch.targets), {}


def _no_sums(context: Context, batch: Batch, probe: jax.Array) -> Any:
    return None


def _same_state(context: Context, sums: Any) -> tuple[Any, Info]:
    return context.state, {}


def forward(stages: Sequence[Stage], x: Any) -> jax.Array:
    """The whole network: each stage in turn."""
    for stage in stages:
        x = stage(x)
    return x


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method(Record):
    """A way to train, as pure functions. The defaults are plain cross-entropy training (ERM).

    Attributes:
      init: `(data_info) -> state`, any pytree of arrays.
      prepare: `(context, batch) -> batch`, outside the gradient.
      loss: `(context, stages, batch) -> (scalar, info)`, inside the gradient. `info` is a dict
        of scalars to log. Call stages directly, never under `vmap`, `jit` or `checkpoint`.
      measure: `(context, batch, probe) -> sums` on a padded validation batch, for each probe in
        `range(num_probes)`. `probe` is traced.
      adapt: `(context, sums) -> (state, info)` after each epoch. `sums` are added over batches
        and devices and stacked by probe. `info` is logged, and the last goes into the results.
      num_probes: the passes over the validation set after each epoch.
      probe_names: for the report, a label for each entry of the vectors that `adapt` logs.
      needs: what else the data must supply: "mean_image" and "mean_label" in the `DataInfo`;
        "partner", another training input of the same class, in a training batch's `extras`; or
        "unit_range", inputs that lie in [0, 1].
      batch_multiple: a number that must divide each device's share of the batch.
      needs_float32: whether lower precision would ruin the method, so a config must refuse it.
    """

    init: Callable[[DataInfo], Any] = _no_state
    prepare: Callable[[Context, Batch], Batch] = _unchanged
    loss: Callable[[Context, Sequence[Stage], Batch], tuple[jax.Array, Info]] = _erm_loss
    measure: Callable[[Context, Batch, jax.Array], Any] = _no_sums
    adapt: Callable[[Context, Any], tuple[Any, Info]] = _same_state
    num_probes: int = 0
    probe_names: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    batch_multiple: int = 1
    needs_float32: bool = False

    def __post_init__(self) -> None:
        _checks.integer("num_probes", self.num_probes, at_least=int(self.measure is not _no_sums))
        _checks.integer("batch_multiple", self.batch_multiple, at_least=1)
        for need in self.needs:
            _checks.choice("need", need, NEEDS)


class Apply(Protocol):
    def __call__(
        self, context: Context, batch: Batch, bucket: ArrayLike | None = None
    ) -> Batch: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Record):
    """A random change to a batch, whose strengths are sorted into buckets.

    Attributes:
      num_buckets: how many buckets there are.
      apply: `(context, batch, bucket=None) -> batch`. With no bucket it draws from the training
        distribution; with one (from 0; a scalar, or one per example) it draws uniformly inside
        it. It records each example's bucket in `extras["buckets"]`.
      bucket_names: a label for each bucket, for the report.
      needs: as a `Method`'s.
    """

    num_buckets: int
    apply: Apply
    bucket_names: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _checks.integer("num_buckets", self.num_buckets, at_least=1)
