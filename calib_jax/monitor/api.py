"""The monitor as one Python call."""

import dataclasses
import os
from typing import Any

from calib_jax._utils import checks, output_files
from calib_jax._utils.provenance import Provenance
from calib_jax._utils.text import warn
from calib_jax.audit import api
from calib_jax.audit.readers import as_source
from calib_jax.monitor.findings import Findings, monitor
from calib_jax.monitor.reports import text
from calib_jax.monitor.request import MonitorRequest
from calib_jax.predictions.readers.options import ReadOptions


class Monitoring:
    """The result of `calib_jax.monitor.check`. Print it for the command's table and verdict."""

    def __init__(self, findings: Findings, provenance: Provenance):
        self._findings, self._provenance = findings, provenance

    def __str__(self) -> str:
        return text.as_text(self._findings)

    __repr__ = __str__

    @property
    def results(self) -> dict[str, Any]:
        """What `calib-jax monitor --json` prints, such as `results["drift_since"]`."""
        return self._findings.record

    @property
    def has_alarm(self) -> bool:
        """Whether any period has drifted, or the guarantee is broken."""
        return self._findings.has_alarm

    def save_report(self, path: str | os.PathLike) -> None:
        """Writes the results as one HTML page, which needs no network.

        Args:
          path: the file to write. Only another report is ever replaced.
        """
        from calib_jax.monitor.reports import page  # Matplotlib is slow to import

        content = page.render(self._findings, self._provenance)
        output_files.write(output_files.Output(path, output_files.PAGE, content))


def check(reference: Any, new: Any, **options: Any) -> Monitoring:
    """Checks later predictions for drift, as `calib-jax monitor` does.

    Args:
      reference: labelled, held-out predictions: a pandas DataFrame, a dict of arrays, or the path
        of a file or a run directory.
      new: the same model's later predictions, as a DataFrame, a dict or a file.
      **options: the command's flags without their dashes, such as `time_column="date"`.

    Returns:
      A `Monitoring`, with the `results`, `has_alarm` and `save_report`.

    Example:
      >>> reference = {"prob": [0.1, 0.9] * 100, "label": [0, 1] * 95 + [1, 0] * 5}
      >>> new = {"prob": [0.1, 0.9] * 50 + [0.6] * 100, "day": [1] * 100 + [2] * 100}
      >>> check(reference, new, time_column="day").results["drift_since"]
      '2'
    """
    known = [x.name for kind in (MonitorRequest, ReadOptions) for x in dataclasses.fields(kind)]
    for name in options:
        checks.choice("option", name, [x for x in known if x not in ("has_labels", "group_column")])
    request, reading = api.from_options(MonitorRequest, options), api.read_options(options)
    inputs = {"reference": reference, "new": new}
    old, later = (as_source(data, name, reading) for name, data in inputs.items())
    findings = monitor(old, later, request, reading)
    warn(findings.record["warnings"])
    return Monitoring(findings, api.provenance_of_call("monitor.check", inputs, options))
