"""Which examples make up each batch. Nothing here depends on the devices or the hosts."""

import numpy as np

from calib_jax.errors import InputError

PADDING = -1


class TrainingOrder:
    """Shuffles each epoch, and drops the examples that don't fill a batch.

    If `balanced`, each example is drawn with replacement: first a class, then one of its rows.
    """

    def __init__(
        self,
        labels: np.ndarray,
        *,
        batch_size: int,
        seed: int,
        partners: bool = False,
        balanced: bool = False,
    ):
        if batch_size > len(labels):
            raise InputError(
                f"batch_size is {batch_size}, but there are only {len(labels)} training "
                "examples. Lower batch_size."
            )
        self.batch_size, self.seed, self.partners = batch_size, seed, partners
        self.steps_per_epoch = len(labels) // batch_size
        self._labels, self._balanced = labels, balanced
        self._latest = 0, self._shuffle(0)

    def rows(self, step: int) -> np.ndarray:
        """`[1, B]` rows; with partners `[2, B]`, each row above another of its class."""
        epoch, position = divmod(step, self.steps_per_epoch)
        latest = self._latest  # read once: decoding threads share this object
        if latest[0] != epoch:
            latest = self._latest = epoch, self._shuffle(epoch)
        return latest[1][:, position * self.batch_size : (position + 1) * self.batch_size]

    def _shuffle(self, epoch: int) -> np.ndarray:
        rng = np.random.RandomState([self.seed, epoch])
        size = len(self._labels)
        if self._balanced:
            chances = 1 / np.bincount(self._labels)[self._labels]
            orders = [rng.choice(size, size, p=chances / chances.sum())]
        else:
            orders = [rng.permutation(size)]
        if self.partners:
            partner_of = np.empty(len(self._labels), int)
            for label in np.unique(self._labels):
                ring = rng.permutation(np.flatnonzero(self._labels == label))
                partner_of[ring] = np.roll(ring, 1)
            orders.append(partner_of[orders[0]])
        return np.array(orders, np.int32)


def evaluation_rows(
    size: int, batch_size: int, num_devices: int, shuffle_seed: int | None
) -> np.ndarray:
    """Every row once, as `[batches, B]`, with B rounded up to a multiple of the devices."""
    batch_size = min(batch_size, size)
    batch_size += -batch_size % num_devices
    rows = np.arange(size, dtype=np.int32)
    if shuffle_seed is not None:
        np.random.RandomState(shuffle_seed).shuffle(rows)
    return np.pad(rows, (0, -size % batch_size), constant_values=PADDING).reshape(-1, batch_size)
