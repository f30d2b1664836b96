"""Structured vector and matrix scaling, SVS and SMS (Berta et al., 2025)."""

import dataclasses

import numpy as np

from calib_jax._utils import checks
from calib_jax.calibrators.base import Calibrator, finite_array, fitting_logits, frozen
from calib_jax.calibrators.softmax_regression import Correction, fit_correction
from calib_jax.calibrators.temperature import lowest_nll
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, namespace, softmax, widen

_MAX_CLASSES_WITH_A_MATRIX = 1000


@dataclasses.dataclass(frozen=True)
class StructuredVectorScaling(Calibrator):
    """`softmax(x + scales * x + biases)`, as returned by `fit_svs`.

    Here `x = log((1 - smoothing) * softmax(logits / temperature) + smoothing / K)`.

    Attributes:
      temperature: the temperature that was fitted first.
      smoothing: the share of probability that is spread evenly, so that none is 0.
      scales, biases: one number for each class.
      converged: false if the optimiser failed.
    """

    kind = "svs"
    temperature: float
    smoothing: float
    scales: tuple[float, ...]
    biases: tuple[float, ...]
    _: dataclasses.KW_ONLY
    converged: bool = True

    def __post_init__(self) -> None:
        checks.number("temperature", self.temperature, above=0)
        checks.number("smoothing", self.smoothing, above=0, below=1)
        finite_array("scales and biases", [self.scales, self.biases], ndim=2)

    def _apply(self, form: str, values: Array) -> Array:
        logits = self._logits(form, values, len(self.biases))
        return softmax(self._corrected(_smoothed(logits, self.temperature, self.smoothing)))

    def _corrected(self, x: Array) -> Array:
        return x * (1 + np.array(self.scales))[None] + np.array(self.biases)[None]


@dataclasses.dataclass(frozen=True)
class StructuredMatrixScaling(StructuredVectorScaling):
    """`softmax(x + scales * x + matrix @ x + biases)`, as returned by `fit_sms`.

    Attributes:
      matrix: K rows of K numbers, with a zero diagonal.
      temperature, smoothing, scales, biases, converged: as in `StructuredVectorScaling`.
    """

    kind = "sms"
    matrix: tuple[tuple[float, ...], ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if finite_array("matrix", self.matrix, ndim=2).shape != (len(self.biases),) * 2:
            raise InputError("matrix must have a row and a column for each class.")

    def _corrected(self, x: Array) -> Array:
        xp = namespace(x)
        # An accelerator would otherwise multiply in bfloat16 or TF32.
        options = {} if xp is np else {"precision": "highest"}
        return super()._corrected(x) + xp.matmul(x, np.array(self.matrix).T, **options)


def fit_svs(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    weights: Array | None = None,
) -> StructuredVectorScaling:
    """Fits a temperature, and then a penalised scale and bias for each class.

    The penalty is `K / N` times the parameters' squares. It needs no tuning, and keeps the result
    near the temperature's when there are few rows for each class.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      The fitted calibrator.
    """
    logits, labels, counts = fitting_logits(logits, labels, probs, weights)
    return StructuredVectorScaling(**_fit(logits, labels, counts, has_matrix=False))


def fit_sms(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    weights: Array | None = None,
) -> StructuredMatrixScaling:
    """Fits `fit_svs`'s parameters, and also how each class's logit affects each other class.

    The matrix has a penalty of `K * (K - 1) / N`. There may be up to 1,000 classes.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      The fitted calibrator.
    """
    logits, labels, counts = fitting_logits(logits, labels, probs, weights)
    return StructuredMatrixScaling(**_fit(logits, labels, counts, has_matrix=True))


def _fit(logits: np.ndarray, labels: np.ndarray, counts: np.ndarray, *, has_matrix: bool) -> dict:
    size, num_classes = counts.sum(), logits.shape[1]
    if has_matrix and num_classes > _MAX_CLASSES_WITH_A_MATRIX:
        raise InputError(
            f"SMS would need {num_classes**2:,} parameters for {num_classes:,} classes. Use SVS."
        )
    temperature, smoothing = lowest_nll(logits, labels, counts).temperature, float(1 / (size + 1))
    penalty = np.full(num_classes, num_classes / size)
    matrix_penalty = np.tile(penalty * (num_classes - 1), (num_classes * has_matrix, 1))
    penalties = Correction(penalty, penalty, matrix_penalty)
    smoothed = _smoothed(logits, temperature, smoothing)
    correction, converged = fit_correction(smoothed, labels, counts, penalties)
    fields = {name: frozen(x) for name, x in correction._asdict().items() if x.size}
    return {"temperature": temperature, "smoothing": smoothing, "converged": converged, **fields}


def _smoothed(logits: Array, temperature: float, smoothing: float) -> Array:
    probs = softmax(widen(logits) / temperature)
    return namespace(probs).log((1 - smoothing) * probs + smoothing / probs.shape[-1])
