"""AutoLabel as a `Method`."""

import collections

import jax
import jax.numpy as jnp

from calib_jax import _checks
from calib_jax.autolabel import soft_labels, update_table
from calib_jax.errors import InputError
from calib_jax.metrics.bins import Bins, equal_width
from calib_jax.types import Augmentation, Batch, Context, DataInfo, Info, Method


def autolabel(augmentation: Augmentation, *, step_size: float = 0.02, num_bins: int = 15) -> Method:
    """Soft labels for augmented data, learned for each bucket from validation calibration.

    The state is the table. After each epoch the validation set is augmented at each bucket's
    distances, and `calib_jax.autolabel.update_table` moves that bucket's entry.

    Args:
      step_size: the paper's alpha.
      num_bins: the bins of the ECE that drives the table.
    """
    _checks.number("step_size", step_size, at_least=0)
    _checks.integer("num_bins", num_bins, at_least=1)

    def init(data_info: DataInfo) -> jax.Array:
        return jnp.ones(augmentation.num_buckets)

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

    def measure(context: Context, batch: Batch, probe: jax.Array) -> Bins:
        logits = context.predict(augmentation.apply(context, batch, probe).inputs)
        confidence = jax.nn.softmax(logits.astype(jnp.float32)).max(axis=-1)
        return equal_width(confidence, logits.argmax(axis=-1) == batch.labels, batch.mask, num_bins)

    def adapt(context: Context, sums: Bins) -> tuple[jax.Array, Info]:
        found = {"accuracy": sums.accuracy(), "confidence": sums.confidence(), "ece": sums.ece()}
        table = update_table(context.state, step_size=step_size, **found)
        # JAX sorts a plain dict's keys, and the table should lead in logs and reports.
        logged = {"table": table, **found}.items()
        return table, collections.OrderedDict((f"autolabel/{name}", x) for name, x in logged)

    return Method(
        init=init,
        prepare=prepare,
        measure=measure,
        adapt=adapt,
        num_probes=augmentation.num_buckets,
        needs=augmentation.needs,
        probe_names=augmentation.bucket_names,
    )
