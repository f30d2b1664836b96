"""What `calib-jax evaluate` and `calib-jax compare` do, once their flags are parsed."""

import sys
from argparse import Namespace
from collections.abc import Iterator

from calib_jax._utils import output_files, storage
from calib_jax._utils.storage import Json
from calib_jax._utils.text import printable, warn
from calib_jax.audit import analysis, findings, readers, splits
from calib_jax.audit.api import from_options, page_output
from calib_jax.audit.reports import display, paragraphs
from calib_jax.audit.request import Request, Settings
from calib_jax.calibrators import Temperature
from calib_jax.calibrators.base import as_output
from calib_jax.errors import InputError
from calib_jax.predictions.pairing import aligned
from calib_jax.predictions.readers import plausibility
from calib_jax.predictions.readers.options import ReadOptions
from calib_jax.runs.scoring import calibrator_of
from calib_jax.runs.stored_run import StoredRun

_GATE_FAILED = 3  # the exit status


def evaluate(flags: Namespace, options: ReadOptions, settings: Settings) -> int:
    request = from_options(Request, vars(flags))
    inputs = [*flags.files, *(flags.validation or []), flags.load_calibrator]
    inputs = list(filter(None, [*inputs, flags.labels, flags.validation_labels]))
    for path, kind in (
        (flags.save_calibrator, output_files.CALIBRATOR),
        (flags.plot, output_files.PLOT),
        (flags.report, output_files.PAGE),
    ):
        if path:
            output_files.require_replaceable(path, kind, inputs)
    found = findings.audit(flags.files, flags.validation or [], request, options, settings)
    output_files.write(*_files_to_write(flags, found), inputs=inputs)
    warn(found.record["warnings"])
    _show(flags, found.record, paragraphs.as_text(found))
    if not (failures := found.record.get("failures")):
        return 0
    for failure in failures:
        print(f"failed: {printable(failure)}", file=sys.stderr)
    if flags.save_calibrator:
        warn([f"A limit failed, so the calibrator was not saved to {flags.save_calibrator}."])
    return _GATE_FAILED


def _files_to_write(flags: Namespace, found: findings.Findings) -> Iterator[output_files.Output]:
    if flags.save_calibrator:
        if not (found.fit.calibrator and found.fit.fitted_on):
            remedy = " in place of --load_calibrator" if flags.load_calibrator else ""
            raise InputError(
                "--save_calibrator needs data to fit on. Give --validation FILE or "
                f"--split{remedy}."
            )
        if not found.record.get("failures"):
            yield as_output(found.fit.calibrator, flags.save_calibrator)
    if flags.plot:
        stages = {"Raw": found.raw, "Calibrated": found.calibrated}
        samples = {name: saved.sample for name, saved in stages.items() if saved}
        file_format = flags.plot.suffix[1:].lower()
        plot = display.plot_file(file_format, found.raw.name, samples, found.settings.num_bins)
        yield output_files.Output(flags.plot, output_files.PLOT, plot)
    if flags.report:
        yield page_output(found, flags.report)


def compare(flags: Namespace, options: ReadOptions, settings: Settings) -> None:
    """The weights and the clusters are those of the first file."""
    files = [flags.a, flags.b]
    first = readers.read_scored(flags.a, options, files)
    second = readers.read_scored(
        flags.b, options.replace(weight_column=None, cluster_column=None), files
    )
    (b,) = aligned(first, [second])
    b = b.replace(weights=first.weights, clusters=first.clusters, positive=first.positive)
    a, b = map(splits.without_weightless_rows, (first, b))
    record = {"num_examples": len(a.labels), **analysis.compare(a, b, settings)}
    runs = [StoredRun.open(path).results.values for path in files if path.is_dir()]
    if len(fitted := [x for run in runs if (x := calibrator_of(run))]) == 2:
        scaled = map(analysis.calibrated, (a, b), fitted)
        record |= analysis.compare(next(scaled), next(scaled), settings, "calibrated_")
        if all(isinstance(x, Temperature) for x in fitted):  # which never changes a prediction
            del record["calibrated_accuracy"]
    introduction = []
    for name, saved in (("A", first), ("B", second)):
        summary, remarks = display.what_was_read(saved)
        introduction += [f"{name}: {summary}", remarks]
    footnote = (
        f"* differs by more than the noise of these {len(a.labels):,} examples. Each row is a test "
        "of its own, and none counts the noise between training runs."
    )
    warnings = [*plausibility.warnings_about(a), *plausibility.warnings_about(b)]
    if flags.report:
        from calib_jax.audit.reports import comparison_page

        page = comparison_page.render(a, b, record, settings, [*introduction, *warnings], footnote)
        output_files.write(output_files.Output(flags.report, output_files.PAGE, page), inputs=files)
    warn(warnings)
    table = display.comparison_table(record, settings.level)
    _show(flags, record, paragraphs.joined([introduction, table, [footnote]]))


def _show(flags: Namespace, record: Json, text: str) -> None:
    print(storage.to_json(record).strip() if flags.json else text)
    if flags.report and not flags.json:
        print(f"\nReport: {printable(str(flags.report))}")
