"""AutoLabel as a `Method`."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax._jax.random_keys import subkey
from calib_jax._utils import checks
from calib_jax.autolabel import soft_labels, update_table
from calib_jax.errors import InputError
from calib_jax.methods.one_bucket import BucketSums
from calib_jax.metrics.arrays import ratio
from calib_jax.metrics.bins import Bins, equal_width
from calib_jax.types import Augmentation, Batch, Context, DataInfo, Info, Method


def autolabel(
    augmentation: Augmentation,
    *,
    step_size: float | None = 0.02,
    total_step_size: float = 4.0,
    noise_test_below: int = 1000,
    num_bins: int = 15,
    update: str = "every_bucket",
    carry: float = 0.5,
) -> Method:
    """Creates AutoLabel, which learns soft labels for augmented data from validation calibration.

    The method's state is the table, which has a confidence for each of the augmentation's buckets.
    After each epoch, the validation set is augmented at each bucket's strengths, and
    `calib_jax.autolabel.update_table` updates that bucket's entry.

    Args:
      augmentation: the augmentation. It should produce training examples in every bucket, so create
        `augmentations.pgd` with `uniform_eps=True`.
      step_size: the size of the table's updates, which the paper calls alpha. Its values suit 200
        epochs. With None, `total_step_size` applies instead.
      total_step_size: the sum of the step sizes over the run, which has one update in each epoch.
        It lets a short run move the table as far as a long one.
      noise_test_below: under `total_step_size`, a bucket that was measured on fewer images than
        this moves only by the part of its gap between confidence and accuracy that exceeds two
        standard errors. On so few images, the ECE is mostly noise.
      num_bins: the number of bins of the ECE that drives the updates.
      update: "every_bucket", as in the paper, makes one validation pass for each bucket.
        "one_bucket", our approximation, assigns each validation image to one bucket, so it makes a
        single pass. Its state is a pair of the table and the running validation sums.
      carry: for "one_bucket", the factor by which the earlier epochs' sums decay in each epoch.

    Returns:
      A `Method`.

    Example:
      >>> from calib_jax import augmentations
      >>> autolabel(augmentations.augmix(), step_size=0.01).num_probes  # passes per epoch
      15
    """
    if step_size is not None:
        checks.number("step_size", step_size, at_least=0)
    checks.number("total_step_size", total_step_size, at_least=0)
    checks.integer("noise_test_below", noise_test_below, at_least=0)
    checks.num_bins(num_bins)
    checks.choice("update", update, ("every_bucket", "one_bucket"))
    checks.number("carry", carry, at_least=0, below=1)
    num_buckets = augmentation.num_buckets

    def init(data_info: DataInfo) -> jax.Array:
        return jnp.ones(num_buckets)

    def prepare(context: Context, batch: Batch) -> Batch:
        batch = augmentation.apply(context, batch)
        if "buckets" not in batch.extras:
            raise InputError(
                "AutoLabel needs each example's bucket: have the augmentation return "
                "batch.with_extras(buckets=...)."
            )
        targets = soft_labels(
            context.state,
            batch.extras["buckets"],
            batch.labels,
            context.num_classes,
            minor_labels=batch.extras.get("minor_labels"),
            minor_weights=batch.extras.get("minor_weights"),
        )
        return batch.replace(targets=targets)

    def outcomes(context: Context, batch: Batch, bucket: jax.Array) -> tuple[jax.Array, ...]:
        logits = context.predict(augmentation.apply(context, batch, bucket).inputs)
        confidence = jax.nn.softmax(logits.astype(jnp.float32)).max(axis=-1)
        return confidence, logits.argmax(axis=-1) == batch.labels, batch.mask

    def measure(context: Context, batch: Batch, probe: jax.Array) -> Bins:
        confidence, correct, mask = outcomes(context, batch, probe)
        return equal_width(confidence, correct, mask, num_bins)

    def size_of_step(context: Context) -> float:
        if step_size is not None:
            return step_size
        if context.num_epochs is None:
            raise InputError(
                "total_step_size is divided among the run's epochs, so pass num_epochs= to "
                "make_adapt_step or to the Context. Or give step_size a number."
            )
        return total_step_size / context.num_epochs

    def adapt_table(
        context: Context, table: jax.Array, sums: Bins, ece: ArrayLike
    ) -> tuple[jax.Array, Info]:
        measurements = {"accuracy": sums.accuracy(), "confidence": sums.confidence(), "ece": ece}
        error = ece
        if step_size is None:
            error = jnp.where(sums.count.sum(axis=-1) < noise_test_below, _clear_gap(sums), ece)
        table = update_table(
            table, step_size=size_of_step(context), **measurements | {"ece": error}
        )
        # JAX sorts a plain dict's keys, and the table should come first in logs and reports.
        logged = {"table": table, **measurements}.items()
        return table, collections.OrderedDict((f"autolabel/{name}", x) for name, x in logged)

    def measure_once(context: Context, batch: Batch, probe: jax.Array) -> BucketSums:
        first = jax.random.randint(subkey(context.key, "deal"), (), 0, num_buckets)
        buckets = (first + jnp.arange(len(batch.labels))) % num_buckets  # round-robin
        return BucketSums.zeros(num_buckets, num_bins).add(
            buckets, *outcomes(context, batch, buckets)
        )

    def adapt_with_carry(context: Context, stacked: BucketSums) -> tuple[Any, Info]:
        table, previous = context.state
        sums = previous.decay_and_add(jax.tree.map(lambda x: x[0], stacked), carry)
        table, info = adapt_table(context, table, sums.bins, sums.debiased_ece())
        return (table, sums), info

    every_bucket = Method(
        init=init,
        prepare=prepare,
        measure=measure,
        adapt=lambda context, sums: adapt_table(context, context.state, sums, sums.ece()),
        num_probes=num_buckets,
        needs=augmentation.needs,
        probe_names=augmentation.bucket_names,
    )
    if update == "every_bucket":
        return every_bucket
    return every_bucket.replace(
        init=lambda data_info: (init(data_info), BucketSums.zeros(num_buckets, num_bins)),
        prepare=lambda context, batch: prepare(context.replace(state=context.state[0]), batch),
        measure=measure_once,
        adapt=adapt_with_carry,
        num_probes=1,
    )


def _clear_gap(sums: Bins) -> jax.Array:
    """How far each bucket's `abs(confidence - accuracy)` is beyond two standard errors."""
    confidence = jnp.clip(ratio(sums.correct + sums.gap, sums.count, empty=0), 0, 1)
    # If the model is calibrated, each prediction is a Bernoulli draw with its confidence.
    deviation = jnp.sqrt((sums.count * confidence * (1 - confidence)).sum(axis=-1))
    excess = jnp.maximum(abs(sums.gap.sum(axis=-1)) - 2 * deviation, 0)
    return jnp.asarray(ratio(excess, sums.count.sum(axis=-1)))
