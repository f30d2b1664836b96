"""SciPy's L-BFGS, for a loss that multiplies matrices with NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np


def minimize(
    loss_and_gradient: Callable[[np.ndarray], tuple[float, np.ndarray]],
    start: np.ndarray,
    options: dict[str, Any],
) -> Any:
    from scipy import optimize
    from threadpoolctl import threadpool_limits

    # NumPy and SciPy each have a pool of spinning BLAS threads, and in turns they block each other.
    with threadpool_limits(1, "blas"):
        return optimize.minimize(
            loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options
        )
