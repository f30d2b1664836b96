"""AutoLabel as a `Method`."""

import collections
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from calib_jax import _checks
from calib_jax._keys import subkey
from calib_jax.autolabel import soft_labels, update_table
from calib_jax.errors import InputError
from calib_jax.methods.one_bucket import BucketSums, dealt_buckets
from calib_jax.metrics.bins import Bins, equal_width
from calib_jax.types import Augmentation, Batch, Context, DataInfo, Info, Method


def autolabel(
    augmentation: Augmentation,
    *,
    step_size: float = 0.02,
    num_bins: int = 15,
    update: str = "every_bucket",
    carry: float = 0.5,
) -> Method:
    """Soft labels for augmented data, learned for each bucket from validation calibration.

    The state is the table. After each epoch the validation set is augmented at each bucket's
    distances, and `calib_jax.autolabel.update_table` moves that bucket's entry.

    Args:
      augmentation: should train in every bucket, so give `pgd` `uniform_eps=True`.
      step_size: the paper's alpha.
      num_bins: the bins of the ECE that drives the table.
      update: "every_bucket" is the paper's. "one_bucket" is our approximation: it puts each
        validation image in one bucket, so it costs one pass in all. Its state is the pair of the
        table and the sums that it carries.
      carry: for "one_bucket", the weight that the earlier epochs' sums keep in each new epoch.
    """
    _checks.number("step_size", step_size, at_least=0)
    _checks.num_bins(num_bins)
    _checks.choice("update", update, ("every_bucket", "one_bucket"))
    _checks.number("carry", carry, at_least=0, below=1)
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

    def move(table: jax.Array, sums: Bins, ece: ArrayLike) -> tuple[jax.Array, Info]:
        found = {"accuracy": sums.accuracy(), "confidence": sums.confidence(), "ece": ece}
        table = update_table(table, step_size=step_size, **found)
        # JAX sorts a plain dict's keys, and the table should lead in logs and reports.
        logged = {"table": table, **found}.items()
        return table, collections.OrderedDict((f"autolabel/{name}", x) for name, x in logged)

    def measure_once(context: Context, batch: Batch, probe: jax.Array) -> BucketSums:
        buckets = dealt_buckets(subkey(context.key, "deal"), len(batch.labels), num_buckets)
        return BucketSums.zeros(num_buckets, num_bins).add(
            buckets, *outcomes(context, batch, buckets)
        )

    def adapt_with_carry(context: Context, stacked: BucketSums) -> tuple[Any, Info]:
        table, earlier = context.state
        sums = earlier.carried_into(jax.tree.map(lambda x: x[0], stacked), carry)
        table, info = move(table, sums.bins, sums.debiased_ece())
        return (table, sums), info

    paper = Method(
        init=init,
        prepare=prepare,
        measure=measure,
        adapt=lambda context, sums: move(context.state, sums, sums.ece()),
        num_probes=num_buckets,
        needs=augmentation.needs,
        probe_names=augmentation.bucket_names,
    )
    if update == "every_bucket":
        return paper
    return paper.replace(
        init=lambda data_info: (init(data_info), BucketSums.zeros(num_buckets, num_bins)),
        prepare=lambda context, batch: prepare(context.replace(state=context.state[0]), batch),
        measure=measure_once,
        adapt=adapt_with_carry,
        num_probes=1,
    )
