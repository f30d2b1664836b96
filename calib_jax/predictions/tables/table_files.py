"""Reads a table in the format that its file's name gives."""

from pathlib import Path

from calib_jax.errors import InputError
from calib_jax.predictions.tables.headers import TableOptions
from calib_jax.predictions.tables.named_columns import Table

PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".joblib")
_JSON, _PARQUET, _EXCEL = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq"), (".xlsx", ".xlsm")
_UNREAD_FORMATS = {
    **dict.fromkeys(PICKLES, "a pickle"),
    **dict.fromkeys((".xls", ".xlsb"), "an older or binary Excel workbook"),
    **dict.fromkeys((".ods", ".numbers"), "a spreadsheet of another program than Excel"),
    **dict.fromkeys((".feather", ".arrow"), "an Arrow file"),
    **dict.fromkeys((".h5", ".hdf5"), "an HDF5 file"),
    **dict.fromkeys((".rds", ".rdata", ".rda"), "an R data file"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst", ".7z", ".tar"), "an archive"),
    ".mat": "a MATLAB file",
    ".safetensors": "a safetensors file",
}


def is_table(name: str) -> bool:
    """Whether a file's name says that it is a table, even of a format that must be converted."""
    return _suffix(name) in (".csv", ".tsv", ".txt", ".xls", ".ods", *_JSON, *_PARQUET, *_EXCEL)


def read_table(path: Path, options: TableOptions) -> Table:
    """Each library is slow to import, so only one is."""
    suffix = _suffix(path.name)
    if suffix in _UNREAD_FORMATS:
        raise InputError(
            f"{path} is {_UNREAD_FORMATS[suffix]}, which can't be read. Save it as "
            f"{options.formats}."
        )
    if suffix in _JSON:
        from calib_jax.predictions.tables.json_tables import read_json

        return read_json(path, options)
    if suffix in _PARQUET:
        from calib_jax.predictions.tables.parquet import read_parquet

        return read_parquet(path, options)
    if suffix in _EXCEL:
        from calib_jax.predictions.tables.workbooks import read_workbook

        return read_workbook(path, options)
    from calib_jax.predictions.tables import cells

    content = cells.read_text(path, options).encode()
    return cells.parse(path, content, cells.find_header(path, content, options), options)


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix
