"""Size limits for prediction files. Each is checked before memory is allocated."""

import math

from calib_jax.errors import InputError

# An audit of a file at any one of these limits fits a machine with 8 GB of memory.
LIMITS = {
    "rows": 10_000_000,
    "classes": 100_000,
    "values": 200_000_000,
    "bytes of text": 600_000_000,
    "levels of nesting": 32,
}


class PastLimit(InputError):
    """The input is too large."""


def limit(unit: str, factor: float) -> int:
    return int(LIMITS[unit] * factor)


def require_within(name: object, unit: str, count: int, factor: float, exact: bool = True) -> None:
    """`count` is only a lower bound unless it is `exact`. `name` is "" if the caller adds it."""
    if count > limit(unit, factor):
        needed = math.ceil(count / LIMITS[unit])
        raise PastLimit(
            f"{name} has {'' if exact else 'at least '}{count:,} {unit}, past the limit of "
            f"{limit(unit, factor):,}. If this machine has the memory, add `limit_factor={needed}`"
            f"{'' if exact else ' or more'}. Otherwise score it in batches with "
            "calib_jax.metrics.Streaming.".lstrip()
        )
