"""The base class of the calibrators, and how they are saved and loaded."""

import dataclasses
import inspect
import os
import warnings
from typing import Any, ClassVar

import numpy as np

from calib_jax._utils import checks, output_files, storage
from calib_jax.calibrators.cutoff import AnswerCutoff, Cutoff
from calib_jax.calibrators.origin import Origin
from calib_jax.conformal import PredictionSets
from calib_jax.errors import InputError
from calib_jax.label_shift import PriorShift, adjust
from calib_jax.metrics.arrays import Array, is_traced, namespace, widen
from calib_jax.metrics.outcomes import counts_of, from_confidence
from calib_jax.metrics.rounding import look_like_probabilities
from calib_jax.metrics.rows import as_floats, only_labels, read
from calib_jax.unfamiliar import DEFAULT_RATE

_MAX_NESTING = 3  # the deepest field is a list of isotonic curves, each a pair of lists
_RECORDS = {
    "cutoff": Cutoff,
    "answer_cutoff": AnswerCutoff,
    "prior": PriorShift,
    "prediction_sets": PredictionSets,
    "origin": Origin,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Calibrator:
    """A fitted map from a model's outputs to calibrated probabilities.

    Attributes:
      class_names: the names of the classes that it was fitted on, in column order, if known.
      cutoff: an optional `Cutoff` for the same model, which is saved in the same file.
      answer_cutoff: in its place, a cut-off on the calibrated probability of the final answer.
      prior: optional class frequencies, to which `apply` adjusts its result.
      prediction_sets: an optional rule from `calib_jax.conformal.fit`, for the result of `apply`.
      decision_threshold: with two classes, an optional calibrated probability from which a row is
        called positive.
      positive_class: with two classes, the column of the positive one.
      unfamiliar_rate: a row is unfamiliar if the p-value of its features is at most this.
      cutoff_unfamiliar_rate: the highest such rate that the cut-off's guarantee allows for.
      fitted_rows_digest: hashes by which an audit recognises the rows that it was fitted on.
      origin: what produced the scores that it was fitted on, as far as that is known.
      guarantee_broken: whether the audit that fitted it found its cut-off or sets to fail.
    """

    kind: ClassVar[str]
    class_names: tuple[str, ...] | None = None
    cutoff: Cutoff | None = None
    answer_cutoff: AnswerCutoff | None = None
    prior: PriorShift | None = None
    prediction_sets: PredictionSets | None = None
    decision_threshold: float | None = None
    positive_class: int = 1
    unfamiliar_rate: float = DEFAULT_RATE
    cutoff_unfamiliar_rate: float = 0.0
    fitted_rows_digest: str | None = dataclasses.field(default=None, repr=False, compare=False)
    origin: Origin = dataclasses.field(default=Origin(), repr=False, compare=False)
    guarantee_broken: bool = False

    def apply(
        self,
        logits: Array | None = None,
        *,
        probs: Array | None = None,
        confidence: Array | None = None,
    ) -> Array:
        """Calibrates predictions. Pass exactly one of the arguments. It works under `jit`.

        Args:
          logits: `[N, K]` logits.
          probs: `[N, K]` probabilities.
          confidence: `[N]` top probabilities. Only a histogram, beta or isotonic calibrator that
            was fitted to the top label accepts these.

        Returns:
          `[N, K]` calibrated probabilities, or `[N]` calibrated confidences if given `confidence`.
        """
        form, values = one_of(logits=logits, probs=probs, confidence=confidence)
        if not is_traced(values) and len(values):
            fitting_rows(form, values, np.zeros(len(values), int), None)  # to validate them
        return self.apply_unchecked(form, values)

    def apply_unchecked(self, form: str, values: Array) -> Array:
        calibrated = self._apply(form, values)
        if self.prior:
            return adjust(calibrated, self.prior.source, self.prior.target)
        return calibrated

    def save(self, path: str | os.PathLike) -> None:
        """Saves the calibrator as JSON, atomically. `calib_jax.calibrators.load` reads it back.

        Args:
          path: the file to write. Only another calibrator is ever replaced.
        """
        output_files.write(as_output(self, path))

    def _apply(self, form: str, values: Array) -> Array:
        raise NotImplementedError

    def _logits(self, form: str, values: Array, num_classes: int | None = None) -> Array:
        """What `_apply` was given, as logits in the precision that `widen` gives."""
        if form == "confidence":
            raise InputError(
                f"A {self.kind} calibrator needs logits or every class's probability. On "
                "confidence alone, use histogram, beta or isotonic."
            )
        require_classes(values, num_classes or values.shape[-1])
        return widen(_as_logits(form, values))


def to_json(calibrator: Calibrator) -> str:
    return storage.to_json({"kind": calibrator.kind, **dataclasses.asdict(calibrator)}, indent=1)


def as_output(calibrator: Calibrator, path: str | os.PathLike) -> output_files.Output:
    return output_files.Output(path, output_files.CALIBRATOR, to_json(calibrator).encode())


def load(path: str | os.PathLike) -> Calibrator:
    """Loads a calibrator of any kind.

    Args:
      path: a JSON file that `Calibrator.save` wrote.

    Returns:
      The calibrator, as an instance of the class that was saved.

    Raises:
      InputError: if the file is not a valid calibrator.
    """
    file = storage.absolute(path)
    return from_json(file.read_bytes(), file)


def from_json(content: bytes, path: str | os.PathLike) -> Calibrator:
    record = storage.from_json(content, path)
    kinds = {kind.kind: kind for kind in _all_subclasses(Calibrator) if hasattr(kind, "kind")}
    try:
        if any(_is_nested_deeper(value, _MAX_NESTING) for value in record.values()):
            raise InputError("its values are nested too deeply.")
        if "kind" not in record:
            raise InputError("it is missing the key 'kind'.")
        checks.choice("kind", record["kind"], kinds)
        fields = {name: value for name, value in record.items() if name != "kind"}
        for name, record_type in _RECORDS.items():
            if (inner := fields.pop(name, None)) is not None:
                fields[name] = _from_fields(record_type, inner, f"its {name}")
        calibrator = _from_fields(kinds[record["kind"]], fields, "it")
        checks.integer("positive_class", calibrator.positive_class, at_least=0, at_most=1)
        if (threshold := calibrator.decision_threshold) is not None:
            checks.number("decision_threshold", threshold, at_least=0, at_most=1)
        for name in ("unfamiliar_rate", "cutoff_unfamiliar_rate"):
            checks.number(name, getattr(calibrator, name), at_least=0, below=1)
        checks.boolean("guarantee_broken", calibrator.guarantee_broken)
        return calibrator
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a valid calibrator: {error}") from error


def one_of(**forms: Array | None) -> tuple[str, Array]:
    """Returns the name and the values of the only argument that is not None."""
    given = [(form, values) for form, values in forms.items() if values is not None]
    if len(given) != 1:
        raise InputError(f"Pass exactly one of {', '.join(forms)}.")
    return given[0][0], as_floats(given[0][1])


def fitting_rows(
    form: str, values: Array, labels: Array, weights: Array | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the validated values, labels and weights of the rows whose weight isn't 0.

    For the form "confidence", a label says whether the prediction is correct.
    """
    if form == "confidence":
        top = from_confidence(values, labels, weights=weights)
        return top.confidence[top.mask], top.correct[top.mask], widen(counts_of(top))[top.mask]
    rows = read(only_labels, form, values, labels, None, weights=weights)
    kept = slice(None) if rows.mask.all() else rows.mask
    values = np.asarray(values)[kept]
    if form == "logits" and look_like_probabilities(values):
        warnings.warn(
            "These were passed as logits, but they lie in [0, 1] and the rows sum to 1. If they "
            "are probabilities, pass them as probs=.",
            stacklevel=3,
        )
    return values, rows.values[0][kept], widen(rows.counts[kept])


def fitting_logits(
    logits: Array | None, labels: Array, probs: Array | None, weights: Array | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `fitting_rows`, with the logarithms of any probabilities in their place."""
    form, values = one_of(logits=logits, probs=probs)
    values, labels, counts = fitting_rows(form, values, labels, weights)
    return _as_logits(form, values), labels, counts


def _as_logits(form: str, values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return values if form == "logits" else namespace(values).log(widen(values))


def require_classes(values: Array, num_classes: int) -> None:
    if values.shape[-1] != num_classes:
        raise InputError(
            f"This calibrator was fitted on {num_classes} classes, but the predictions have "
            f"{values.shape[-1]}."
        )


def finite_array(name: str, values: Any, ndim: int) -> np.ndarray:
    array = np.asarray(values, float)
    if array.ndim != ndim or not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must be a {ndim}-dimensional list of finite numbers.")
    return array


def frozen(value: Any) -> Any:
    """Converts lists and arrays to nested tuples, so that calibrators compare and hash by value."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value


def _is_nested_deeper(value: Any, depth: int) -> bool:
    """Whether a JSON value has more than `depth` levels of lists and objects."""
    if not isinstance(value, list | dict):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_is_nested_deeper(item, depth - 1) for item in items)


def _from_fields(dataclass: Any, fields: Any, subject: str) -> Any:
    for name, parameter in inspect.signature(dataclass).parameters.items():
        is_given = isinstance(fields, dict) and name in fields
        if parameter.default is parameter.empty and not is_given:
            raise InputError(f"{subject} is missing the key {name!r}.")
    return dataclass(**{name: frozen(value) for name, value in fields.items()})


def _all_subclasses(parent: Any) -> list[Any]:
    return [kind for child in parent.__subclasses__() for kind in (child, *_all_subclasses(child))]
