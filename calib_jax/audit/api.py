"""The audit as one Python call."""

import dataclasses
import os
from typing import Any

from calib_jax._utils import checks, output_files
from calib_jax._utils.origins import Origin
from calib_jax._utils.text import warn
from calib_jax.audit import inputs
from calib_jax.audit.findings import Findings, audit
from calib_jax.audit.readers import as_source
from calib_jax.audit.reports import paragraphs
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Calibrator
from calib_jax.predictions.readers.options import ReadOptions


class Audit:
    """The result of `calib_jax.audit.evaluate`. Print it for the command's tables and verdict."""

    def __init__(self, findings: Findings, origin: Origin):
        self._findings, self._origin = findings, origin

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

        page = audit_page.render(self._findings, self._origin)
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
    known = [x.name for kind in (Request, ReadOptions, Settings) for x in dataclasses.fields(kind)]
    for name in options:
        checks.choice("option", name, [x for x in known if x != "has_labels"])
    if options.get("split") is True:
        options["split"] = 0.5
    for name in ("logit_columns", "prob_columns", "class_names"):
        if (value := options.get(name)) is not None:
            options[name] = [value] if isinstance(value, str) else list(map(str, value))
    if options.get("positive_class") is not None:
        options["positive_class"] = str(options["positive_class"])
    reading = from_options(ReadOptions, options)
    sources = [as_source(predictions, "predictions", reading)]
    held_out = [] if validation is None else [as_source(validation, "validation", reading)]
    request, settings = from_options(Request, options), from_options(Settings, options)
    findings = audit(sources, held_out, request, reading, settings)
    warn(findings.record["warnings"])
    scored = {"predictions": predictions}
    return Audit(findings, _origin("evaluate", scored, {"validation": validation, **options}))


def _origin(function: str, scored: dict[str, Any], options: dict[str, Any]) -> Origin:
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
    return Origin.now(f"calib_jax.audit.{function}({', '.join(arguments)})", hashes)


def from_options(kind: Any, options: dict[str, Any]) -> Any:
    """Makes a dataclass from those options that are its fields. None stands for the default."""
    names = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: x for name, x in options.items() if name in names and x is not None})
