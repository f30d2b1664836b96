"""The records that methods, data and the train step exchange."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from calib_jax._jax.random_keys import subkey
from calib_jax._utils import checks
from calib_jax._utils.records import Record
from calib_jax.errors import InputError
from calib_jax.losses import cross_entropy

__all__ = ["Augmentation", "Batch", "Context", "DataInfo", "Method", "Stage"]

Info = dict[str, jax.Array]
LossResult = tuple[jax.Array, Info] | tuple[jax.Array, Info, Any]
NEEDS = ("mean_image", "mean_label", "partner", "unit_range")


def require_class_indices(labels: ArrayLike, num_classes: int) -> None:
    """Refuses labels that `one_hot` would turn into rows of zeros, if their values are known."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(labels)):
        return
    values = np.asarray(labels)
    if not np.isin(values, np.arange(num_classes)).all():
        raise InputError(
            f"With {num_classes} classes, labels must be whole numbers from 0 to "
            f"{num_classes - 1}, but these run from {min(values.flat)} to {max(values.flat)}. "
            "Number the classes from 0."
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Batch(Record):
    """A batch of B examples, usually one device's shard of the global batch. It is a pytree.

    Attributes:
      inputs: `[B, ...]`. Images are `[B, H, W, C]` floats in [0, 1].
      labels: `[B]` integer classes.
      targets: `[B, K]` distributions to train towards. They start one-hot.
      mask: `[B]` booleans, false on padding. Only evaluation batches are padded.
      ids: `[B]`, each example's row in the data set that its split was drawn from.
      extras: further `[B, ...]` arrays by name, such as `buckets`.
      indices: `[B]`, each example's place in its split. In training they are below
        `DataInfo.num_examples`, so they can index a method's per-example state.
    """

    inputs: jax.Array
    labels: jax.Array
    targets: jax.Array
    mask: jax.Array
    ids: jax.Array
    extras: dict[str, jax.Array] = dataclasses.field(default_factory=dict)
    indices: jax.Array | None = None

    @classmethod
    def create(
        cls,
        inputs: ArrayLike,
        labels: ArrayLike,
        num_classes: int,
        *,
        indices: ArrayLike | None = None,
    ) -> Self:
        """Makes an unpadded batch with one-hot targets.

        Args:
          inputs: `[B, ...]`. Further leading axes, such as pmap's, are kept.
          labels: `[B]` integer classes.
          num_classes: the number of classes, K.
          indices: `[B]` places in the training set. The default counts from 0, so pass them if a
            method keeps state for each example.

        Returns:
          The batch.

        Example:
          >>> Batch.create(jnp.zeros((2, 8, 8, 3)), jnp.array([2, 0]), 3).targets.tolist()
          [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
        """
        checks.integer("num_classes", num_classes, at_least=2)
        require_class_indices(labels, num_classes)
        labels = jnp.asarray(labels)
        counted = jnp.arange(labels.size).reshape(labels.shape)
        return cls(
            inputs=jnp.asarray(inputs),
            labels=labels,
            targets=jax.nn.one_hot(labels, num_classes),
            mask=jnp.ones(labels.shape, bool),
            ids=counted,
            indices=counted.copy() if indices is None else jnp.asarray(indices),
        )

    def with_extras(self, **extras: jax.Array) -> Self:
        """Adds arrays to `extras`.

        Args:
          **extras: `[B, ...]` arrays by name.

        Returns:
          A copy of the batch that also holds them.
        """
        return self.replace(extras={**self.extras, **extras})


def _no_model(inputs: jax.Array) -> jax.Array:
    raise TypeError("This method calls the model: pass predict= when you make the Context.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Context(Record):
    """Everything that a method's functions may read. Create it inside the compiled function.

    Attributes:
      key: a random key that differs between devices.
      shared_key: a random key that is the same on every device, for a draw that the whole batch
        shares.
      num_classes: the number of classes, K.
      state: the method's own state, as `init`, `update` or `adapt` last returned it.
      step: the number of steps already taken.
      num_steps: the number of steps in the whole run.
      axis_name: the name of the axis over devices, or None on a single device.
      predict: maps inputs to logits with the current network, in evaluation mode. No gradient
        reaches the network's weights through it.
      params: the method's own trainable parameters, from `init_params`.
      num_epochs: the number of epochs in the whole run. Our loop gives it to `adapt`.
    """

    key: jax.Array
    shared_key: jax.Array
    num_classes: int
    state: Any = None
    step: ArrayLike = 0
    num_steps: ArrayLike = 1
    axis_name: str | None = None
    predict: Callable[[jax.Array], jax.Array] = _no_model
    params: Any = None
    num_epochs: int | None = None

    def fold_in(self, number: ArrayLike) -> Self:
        """Derives new random keys, for a second draw that is independent of the first.

        Args:
          number: an integer. Different numbers give independent keys.

        Returns:
          A copy of the context with a new `key` and `shared_key`.
        """
        # Through a subkey, because fold_in(key, i) is also the i-th key of split(key).
        return self.replace(
            key=jax.random.fold_in(subkey(self.key, "fold in"), number),
            shared_key=jax.random.fold_in(subkey(self.shared_key, "fold in"), number),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataInfo(Record):
    """What a method's `init` and `init_params` are told about the training data.

    Attributes:
      num_classes: the number of classes, K.
      input_shape: the shape of one example.
      mean_image: the mean training input, if the method lists it in `needs`.
      mean_label: the `[K]` class frequencies, if the method lists it in `needs`.
      num_examples: the size of the training split.
      class_counts: `[K]`, the number of training examples of each class.
    """

    num_classes: int
    input_shape: tuple[int, ...]
    mean_image: ArrayLike | None = None
    mean_label: ArrayLike | None = None
    num_examples: int | None = None
    class_counts: ArrayLike | None = None

    def __post_init__(self) -> None:
        checks.integer("num_classes", self.num_classes, at_least=2)


class Stage(Protocol):
    """A part of the network in training mode. Equal keys give equal dropout masks."""

    def __call__(self, x: Any, key: jax.Array | None = None) -> Any: ...


def _no_state(data_info: DataInfo) -> Any:
    return None


def _no_params(key: jax.Array, data_info: DataInfo) -> Any:
    return None


def _unchanged(context: Context, batch: Batch) -> Batch:
    return batch


def _erm_loss(context: Context, stages: Sequence[Stage], batch: Batch) -> tuple[jax.Array, Info]:
    return cross_entropy(forward(stages, batch.inputs), batch.targets), {}


def _no_update(context: Context, batch: Batch, outputs: Any) -> Any:
    return context.state


def _no_sums(context: Context, batch: Batch, probe: jax.Array) -> Any:
    return None


def _same_state(context: Context, sums: Any) -> tuple[Any, Info]:
    return context.state, {}


def forward(stages: Sequence[Stage], x: Any) -> jax.Array:
    """Runs the whole network, inside a method's loss.

    Args:
      stages: the stages that the loss was given.
      x: `[B, ...]` inputs.

    Returns:
      `[B, K]` logits.
    """
    for stage in stages:
        x = stage(x)
    return x


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method(Record):
    """A way to train, as pure functions. Set those that differ from plain cross-entropy training.

    Attributes:
      init: `(data_info) -> state`. The state is any pytree of arrays, read as `context.state`.
      init_params: `(key, data_info) -> params`. These are trained with the network's weights,
        without weight decay, and read as `context.params`.
      prepare: `(context, batch) -> batch`. It changes a batch before the gradient is taken.
      loss: `(context, stages, batch) -> (loss, info)`, where `info` is a dict of scalars to log.
        It may return a third value, `outputs`: arrays with a row for each example. Call the stages
        directly, never under `vmap`, `jit` or `checkpoint`.
      update: `(context, batch, outputs) -> state`, after every step. It gets the prepared batch
        and the loss's `outputs` (or None) for the whole global batch, from all devices.
      measure: `(context, batch, probe) -> sums`, after every epoch. It runs on each padded
        validation batch, once for each `probe` in `range(num_probes)`. `probe` is a traced integer.
      adapt: `(context, sums) -> (state, info)`, after `measure`. The `sums` are added over batches
        and devices, and stacked by probe. `info` is logged, and its last value joins the results.
      num_probes: how many passes `measure` makes over the validation set.
      probe_names: labels for the entries of the vectors that `adapt` logs, for the report.
      needs: what else the data must supply. "mean_image" and "mean_label" fill those fields of the
        `DataInfo`. "partner" adds another training input of the same class to `batch.extras`.
        "unit_range" refuses inputs outside [0, 1].
      batch_multiple: a number that must divide the batch size on each device.
      needs_float32: whether the method is numerically unstable in bfloat16, so a run refuses that.
      warning_without_stages: what a run should say if its network is a single stage.

    Example:
      >>> def loss(context, stages, batch):
      ...     logits = forward(stages, batch.inputs)
      ...     return cross_entropy(logits, batch.targets) + 0.01 * (logits**2).mean(), {}
      >>> logit_penalty = Method(loss=loss)
    """

    init: Callable[[DataInfo], Any] = _no_state
    prepare: Callable[[Context, Batch], Batch] = _unchanged
    loss: Callable[[Context, Sequence[Stage], Batch], LossResult] = _erm_loss
    measure: Callable[[Context, Batch, jax.Array], Any] = _no_sums
    adapt: Callable[[Context, Any], tuple[Any, Info]] = _same_state
    num_probes: int = 0
    probe_names: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    batch_multiple: int = 1
    needs_float32: bool = False
    init_params: Callable[[jax.Array, DataInfo], Any] = _no_params
    update: Callable[[Context, Batch, Any], Any] = _no_update
    warning_without_stages: str = ""

    def __post_init__(self) -> None:
        checks.integer("num_probes", self.num_probes, at_least=0)
        if self.measure is not _no_sums and not self.num_probes:
            raise InputError(
                "A Method with `measure` needs num_probes of at least 1. It is the number of "
                "passes over the validation set after each epoch."
            )
        checks.integer("batch_multiple", self.batch_multiple, at_least=1)
        for need in self.needs:
            checks.choice("need", need, NEEDS)


def defines(method: Method, *fields: str) -> bool:
    """Whether any of these fields differs from plain cross-entropy training."""
    return any(getattr(method, field) != getattr(Method, field) for field in fields)


class Apply(Protocol):
    def __call__(
        self, context: Context, batch: Batch, bucket: ArrayLike | None = None
    ) -> Batch: ...


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Record):
    """A random change to a batch. Its strengths are grouped into buckets, as AutoLabel needs.

    Attributes:
      num_buckets: how many buckets there are.
      apply: `(context, batch, bucket=None) -> batch`. With no bucket it draws a strength from the
        training distribution. Given a bucket (counted from 0; a scalar, or one for each example),
        it draws uniformly inside it. It records each example's bucket in `extras["buckets"]`.
      bucket_names: a label for each bucket, for the report.
      needs: what else the data must supply, as in `Method`.
    """

    num_buckets: int
    apply: Apply
    bucket_names: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        checks.integer("num_buckets", self.num_buckets, at_least=1)
