"""How much the members of an ensemble differ on each example."""

from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, is_jax_array, namespace
from calib_jax.metrics.rows import as_array


def disagreement(member_probs: Array) -> Array:
    """Computes the fraction of pairs of members that predict different classes.

    Args:
      member_probs: `[M, N, K]` probabilities of M members, where M is at least 2.

    Returns:
      `[N]` fractions. Their mean is the disagreement that uncertainty-baselines reports.

    Example:
      >>> disagreement([[[0.9, 0.1]], [[0.8, 0.2]], [[0.4, 0.6]], [[0.3, 0.7]]]).round(4).tolist()
      [0.6667]
    """
    probs = _checked(member_probs)
    xp, votes, count = namespace(probs), probs.argmax(axis=-1), len(probs)
    # Sorting counts the equal pairs without comparing every member with every other.
    ordered, places = xp.sort(votes, axis=0), xp.arange(count)[:, None]
    is_first = xp.concatenate([xp.ones_like(ordered[:1], bool), ordered[1:] != ordered[:-1]])
    earlier_equal = places - xp.maximum.accumulate(xp.where(is_first, places, 0), axis=0)
    fraction = 1 - earlier_equal.sum(axis=0) / (count * (count - 1) / 2)
    return xp.where(_is_valid(probs), fraction, xp.nan)


def mutual_information(member_probs: Array) -> Array:
    """Computes the entropy of the members' mean prediction, minus the mean of their entropies.

    It is 0 where the members agree, however unsure they are, so it measures what the model doesn't
    know and not what is ambiguous in the image.

    Args:
      member_probs: `[M, N, K]` probabilities of M members, where M is at least 2.

    Returns:
      `[N]` values in nats.

    Example:
      >>> mutual_information([[[1.0, 0.0]], [[0.0, 1.0]]]).round(4).tolist()  # log 2
      [0.6931]
    """
    probs = _checked(member_probs)
    xp = namespace(probs)

    def entropy(p: Array) -> Array:
        return -(p * xp.log(xp.where(p > 0, p, 1))).sum(axis=-1)

    information = xp.maximum(entropy(probs.mean(axis=0)) - entropy(probs).mean(axis=0), 0)
    return xp.where(_is_valid(probs), information, xp.nan)


def _is_valid(probs: Array) -> Array:
    return ((probs >= 0).all(axis=-1) & (abs(probs.sum(axis=-1) - 1) < 0.02)).all(axis=0)


def _checked(member_probs: Array) -> Array:
    probs = as_array(member_probs)
    if probs.ndim != 3 or len(probs) < 2:
        raise InputError(
            "member_probs must have the shape [members, examples, classes], with at least 2 "
            f"members, got {probs.shape}."
        )
    if not is_jax_array(probs) and not _is_valid(probs).all():
        raise InputError(
            "member_probs must hold probabilities that sum to 1 along the last axis. If these are "
            "logits, apply softmax first."
        )
    return probs
