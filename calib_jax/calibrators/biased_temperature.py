"""Bias-corrected temperature scaling (Alexandari et al., 2020)."""

import dataclasses

import numpy as np

from calib_jax._utils import checks
from calib_jax.calibrators.base import Calibrator, finite_array, fitting_logits, frozen
from calib_jax.calibrators.softmax_regression import Correction, fit_correction
from calib_jax.calibrators.temperature import lowest_nll
from calib_jax.errors import InputError
from calib_jax.metrics.arrays import Array, softmax, widen
from calib_jax.metrics.rows import pick

# A class with fewer rows has a normal prior on its bias, which would otherwise run away.
_FEW_ROWS, _PRIOR_VARIANCE = 10, 4.0
_MASKED_LOGIT = -1e3  # this far below the top after scaling, a probability is 0 in float64


@dataclasses.dataclass(frozen=True)
class BiasedTemperature(Calibrator):
    """`softmax(logits / temperature + biases)`, as returned by `fit_biased_temperature`.

    Attributes:
      temperature: a positive number.
      biases: one number for each class.
      converged: false if no finite optimum exists.
    """

    kind = "biased_temperature"
    temperature: float
    biases: tuple[float, ...]
    _: dataclasses.KW_ONLY
    converged: bool = True

    def __post_init__(self) -> None:
        checks.number("temperature", self.temperature, above=0)
        finite_array("biases", self.biases, ndim=1)

    def _apply(self, form: str, values: Array) -> Array:
        logits = self._logits(form, values, len(self.biases))
        return softmax(logits / self.temperature + np.array(self.biases)[None])


def fit_biased_temperature(
    logits: Array | None = None,
    labels: Array | None = None,
    *,
    probs: Array | None = None,
    weights: Array | None = None,
) -> BiasedTemperature:
    """Fits one temperature, and a bias for each class, by NLL.

    The biases make each class's mean probability equal its frequency, which a temperature alone
    can't. Use it after training on rebalanced classes, and before `label_shift.adjust`. The bias of
    a class with fewer than 10 examples is drawn towards 0.

    Args:
      logits: `[N, K]` logits of held-out examples.
      labels: `[N]` integer classes.
      probs: `[N, K]` probabilities, in place of `logits`.
      weights: optional `[N]` non-negative weights. A weight of 2 counts its row twice.

    Returns:
      The fitted calibrator.

    Example:
      >>> probs, labels = [[0.5, 0.5]] * 50, [0] * 40 + [1] * 10
      >>> fit_biased_temperature(probs=probs, labels=labels).apply(probs=probs)[0].round(3).tolist()
      [0.8, 0.2]
    """
    logits, labels, counts = fitting_logits(logits, labels, probs, weights)
    start, num_classes = lowest_nll(logits, labels, counts).temperature, logits.shape[1]
    scaled = (widen(logits) - logits.max(axis=1, keepdims=True)) / start
    scaled[scaled < _MASKED_LOGIT] = -np.inf
    # A row whose label is impossible has the same loss for all parameters, so it is dropped.
    if not (possible := np.isfinite(pick(scaled, labels))).any():
        raise InputError(
            "Every row gives its label a probability of 0, so there is nothing to fit."
        )
    if not possible.all():
        scaled, labels, counts = scaled[possible], labels[possible], counts[possible]
    # The weights of a rare class may be small, so it is enough that it has the rows.
    sizes = np.maximum(*(np.bincount(labels, x, num_classes) for x in (None, counts)))
    is_rare = sizes < _FEW_ROWS
    # Adding a constant to all biases changes nothing, so the most common class is anchored too.
    anchored = is_rare | (np.arange(num_classes) == sizes.argmax()) & is_rare.any()
    penalty = 1 / (2 * _PRIOR_VARIANCE * counts.sum())
    penalties = Correction(np.zeros(1), anchored * penalty, np.zeros(0))
    ((scale,), biases, _), converged = fit_correction(scaled, labels, counts, penalties)
    if scale <= -1 or not converged:
        # The classes are separable, or the model is no better than chance. Hold the temperature.
        penalties = Correction(np.full(1, 1e9), np.full(num_classes, penalty), np.zeros(0))
        biases = fit_correction(scaled, labels, counts, penalties)[0].biases
        return BiasedTemperature(start, frozen(biases - biases.mean()), converged=False)
    return BiasedTemperature(float(start / (1 + scale)), frozen(biases - biases.mean()))
