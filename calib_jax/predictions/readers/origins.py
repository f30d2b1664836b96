"""Reads whether a table's scores are raw, or a calibrator's output."""

from calib_jax.calibrators.origin import Origin
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.predictions.tables.headers import matching
from calib_jax.predictions.tables.named_columns import Table
from calib_jax.predictions.tables.spellings import as_text

# Files that apply and predict wrote before they named their calibrator are known by these.
_ONLY_IN_OUTPUTS = ("askaperson predictionset inputpredlabel inputconfidence",)
_START_OF_PREDICTS_OUTPUT = ["path", "class", "confidence"]
_UNNAMED = "an earlier apply or predict (if not, add an empty column 'calibrated_by')"


def origin_of(table: Table, form: str, options: ReadOptions) -> Origin:
    # No command writes logits, so those are the model's own even beside calibrated columns.
    calibrated_by = None if form == "logits" else _calibrated_by(table)
    return Origin(num_members=options.num_members, calibrated_by=calibrated_by)


def _calibrated_by(table: Table) -> str | None:
    import pandas as pd

    header = table.header
    if columns := matching(header, ("calibratedby",)):
        names = map(as_text, pd.unique(table.values(columns[0]).ravel()).tolist())
        return ", ".join(sorted(set(names) - {""})) or None
    is_from_predict = header[:3] == _START_OF_PREDICTS_OUTPUT and header[-1].startswith("prob_")
    return _UNNAMED if is_from_predict or matching(header, _ONLY_IN_OUTPUTS) else None
