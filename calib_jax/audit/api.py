"""The audit and the comparison, each as one Python call."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calib_jax._utils import checks, output_files
from calib_jax._utils.provenance import Provenance
from calib_jax._utils.text import warn
from calib_jax.audit import comparison, inputs
from calib_jax.audit.findings import Findings, audit
from calib_jax.audit.readers import as_source
from calib_jax.audit.reports import comparison_text, paragraphs
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Calibrator
from calib_jax.errors import InputError
from calib_jax.predictions.readers.options import ReadOptions

_OF_ONE_MODEL = ("group_column", "per_class", "fail_above", "fail_below")


class Audit:
    """The result of `calib_jax.audit.evaluate`. Print it for the command's tables and verdict."""

    def __init__(self, findings: Findings, provenance: Provenance):
        self._findings, self._provenance = findings, provenance

    def __str__(self) -> str:
        return paragraphs.as_text(self._findings)

    __repr__ = __str__

    @property
    def results(self) -> dict[str, Any]:
        """What `calib-jax evaluate --json` prints, such as `results["miscalibrated"]`."""
        return self._findings.record

    @property
    def calibrator(self) -> Calibrator | None:
        """The calibrator, with any prior, cut-off, sets and threshold; `save` stores them."""
        return self._findings.fit.calibrator

    @property
    def passed(self) -> bool:
        """Whether every result is within the limits of `fail_above` and `fail_below`."""
        return not self.results.get("failures")

    def save_report(self, path: str | os.PathLike) -> None:
        """Writes the audit as one HTML page, which needs no network.

        Args:
          path: the file to write. Only another report is ever replaced.
        """
        from calib_jax.audit.reports import audit_page  # Matplotlib is slow to import

        page = audit_page.render(self._findings, self._provenance)
        output_files.write(output_files.Output(path, output_files.PAGE, page))


class ModelComparison:
    """The result of `calib_jax.audit.compare`. Print it for the command's tables and verdict."""

    def __init__(self, found: comparison.Comparison, provenance: Provenance):
        self._found, self._provenance = found, provenance

    def __str__(self) -> str:
        return comparison_text.as_text(self._found)

    __repr__ = __str__

    @property
    def results(self) -> dict[str, Any]:
        """What `calib-jax compare --json` prints, such as `results["accuracy"]["p_value"]`."""
        return comparison_text.results(self._found)

    @property
    def passed(self) -> bool:
        """Whether B is clearly worse in none of the metrics of `fail_if_worse`."""
        return not self._found.record.get("failures")

    def save_report(self, path: str | os.PathLike) -> None:
        """Writes the comparison as one HTML page, which needs no network.

        Args:
          path: the file to write. Only another report is ever replaced.
        """
        from calib_jax.audit.reports import comparison_page  # Matplotlib is slow to import

        page = comparison_page.render(self._found, self._provenance)
        output_files.write(output_files.Output(path, output_files.PAGE, page))


def evaluate(predictions: Any, *, validation: Any = None, **options: Any) -> Audit:
    """Audits any model's predictions, as `calib-jax evaluate` does. Warnings go to standard error.

    Args:
      predictions: a pandas DataFrame; a dict of arrays, such as `{"probs": probs, "labels":
        labels, "site": sites}`; or the path of a file or a run directory. The columns are
        recognised by name, as in a file.
      validation: other predictions of the same model, in any of those forms, to fit on.
      **options: the command's flags without their dashes, such as `group_column="site"`,
        `calibrator="auto"`, `coverage=0.9`, `prior=[0.98, 0.02]` or `fail_above={"ece": 0.05}`.

    Returns:
      An `Audit`, with the `results`, the `calibrator` and `save_report`.

    Example:
      >>> audit = evaluate({"prob": [0.2] * 1000, "label": [1] * 20 + [0] * 980})
      >>> audit.results["miscalibrated"], round(audit.results["positive_class_ece"], 2)
      (True, 0.18)
    """
    request, reading, settings = _parsed(options, excluded=())
    sources = [as_source(predictions, "predictions", reading)]
    held_out = [] if validation is None else [as_source(validation, "validation", reading)]
    findings = audit(sources, held_out, request, reading, settings)
    warn(findings.record["warnings"])
    scored = {"predictions": predictions}
    return Audit(
        findings,
        provenance_of_call("audit.evaluate", scored, {"validation": validation, **options}),
    )


def compare(
    a: Any,
    b: Any,
    *,
    validation: Sequence[Any] | None = None,
    load_calibrator: Sequence[str | os.PathLike] | None = None,
    fail_if_worse: str | Sequence[str] | None = None,
    **options: Any,
) -> ModelComparison:
    """Compares two models as each would be served, as `calib-jax compare` does.

    Args:
      a, b: the current model's and the candidate's predictions on the same examples, in any form
        that `evaluate` takes.
      validation: a pair of other predictions, of A and of B, to fit each one's calibrator on.
      load_calibrator: the paths of A's and B's saved calibrators, in place of `validation`.
      fail_if_worse: the metrics in which B must not be clearly worse, such as `["nll", "ece"]`.
      **options: the command's other flags without their dashes, such as `split=True`,
        `target_risk=0.05` or `cluster_column="patient"`.

    Returns:
      A `ModelComparison`, with the `results`, `passed` and `save_report`.

    Example:
      >>> labels = [0, 1] * 100
      >>> sharp = {"prob": [0.1, 0.9] * 100, "label": labels}
      >>> vague = {"prob": [0.4, 0.6] * 100, "label": labels}
      >>> compare(sharp, vague, fail_if_worse="nll").passed
      False
    """
    request, reading, settings = _parsed(options, excluded=_OF_ONE_MODEL)
    pairs = {"validation": validation, "load_calibrator": load_calibrator}
    for name, pair in pairs.items():
        if pair is not None and not (isinstance(pair, list | tuple) and len(pair) == 2):
            raise InputError(f"`{name}` must be a pair, with A's first and B's second.")
    models = comparison.Models(
        [as_source(a, "a", reading), as_source(b, "b", reading)],
        [as_source(x, f"validation[{i}]", reading) for i, x in enumerate(validation or ())],
        list(map(Path, load_calibrator or ())),
    )
    found = comparison.compare(models, fail_if_worse, request, reading, settings)
    warn(found.record["warnings"])
    keywords = {**pairs, "fail_if_worse": fail_if_worse, **options}
    return ModelComparison(found, provenance_of_call("audit.compare", {"a": a, "b": b}, keywords))


def _parsed(
    options: dict[str, Any], excluded: Sequence[str]
) -> tuple[Request, ReadOptions, Settings]:
    known = [x.name for kind in (Request, ReadOptions, Settings) for x in dataclasses.fields(kind)]
    for name in options:
        checks.choice("option", name, [x for x in known if x not in ("has_labels", *excluded)])
    request = options | ({"split": 0.5} if options.get("split") is True else {})
    reading = read_options(options)
    return from_options(Request, request), reading, from_options(Settings, options)


def read_options(options: dict[str, Any]) -> ReadOptions:
    """Names may be given as numbers, and one name in place of a list."""
    options = dict(options)
    for name in ("logit_columns", "prob_columns", "class_names"):
        if (value := options.get(name)) is not None:
            options[name] = [value] if isinstance(value, str) else list(map(str, value))
    if options.get("positive_class") is not None:
        options["positive_class"] = str(options["positive_class"])
    return from_options(ReadOptions, options)


def provenance_of_call(
    function: str, scored: dict[str, Any], options: dict[str, Any]
) -> Provenance:
    """The inputs are hashed now, because they may have changed by the time of a report."""

    def shown(name: str, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(shown(f'{name}[{i}]', x) for i, x in enumerate(value))}]"
        if f"{name} (in memory)" in hashes:
            return name
        return repr(os.fspath(value) if isinstance(value, os.PathLike) else value)

    hashes = inputs.hashes(scored, options)
    arguments = [shown(name, value) for name, value in scored.items()]
    arguments += [f"{name}={shown(name, x)}" for name, x in options.items() if x is not None]
    return Provenance.now(f"calib_jax.{function}({', '.join(arguments)})", hashes)


def from_options(kind: Any, options: dict[str, Any]) -> Any:
    """Makes a dataclass from those options that are its fields. None stands for the default."""
    names = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: x for name, x in options.items() if name in names and x is not None})
