"""A study's report.html, and its plots as PDF files."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
from etils import epath

from calib_jax._utils import output_files, storage
from calib_jax._utils.pages import render_page
from calib_jax.errors import InputError
from calib_jax.studies import claims, plots, summary, tables
from calib_jax.studies.plans import slug
from calib_jax.studies.records import StudyResults

_PAPER_STYLE: Any = {
    "font.size": 8,
    "pdf.fonttype": 42,  # conferences refuse Matplotlib's default, Type 3
    "text.parse_math": False,
}


def write_report(
    study_dir: epath.PathLike, results: StudyResults, baseline: str | None = None
) -> epath.Path:
    root, blocks = storage.absolute(study_dir), summary.summarize(results, baseline)
    if not root.is_dir():
        raise InputError(
            f"A report needs the runs' predictions. Give the study's directory, not {root}."
        )
    output_files.require_replaceable(root / "report.html", output_files.STUDY_PAGE)
    verdicts = [tables.verdict_table(claims.verdicts(results))] if results.study.claims else []
    page = render_page(
        "studies/templates/study.html",
        plots.figures(root, blocks),
        name=results.study.name,
        description=results.study.description,
        tables=[*verdicts, *tables.tables(blocks)],
        commands=[run.command for run in results.runs if run.command],
    )
    storage.write_atomically(root / "report.html", page)
    return root / "report.html"


def write_plots(
    study_dir: epath.PathLike, results: StudyResults, folder: epath.PathLike
) -> Sequence[epath.PathLike]:
    """Saves each panel of the report's plots as a PDF, named after its title."""
    root, contents = storage.absolute(study_dir), dict[str, bytes]()
    with matplotlib.rc_context(_PAPER_STYLE):
        for title, figure in plots.figures(root, summary.summarize(results), for_paper=True):
            figure.savefig(buffer := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
            name = slug(title)
            contents[f"{name}_{len(contents)}" if name in contents else name] = buffer.getvalue()
    outputs = [
        output_files.Output(storage.absolute(folder) / f"{name}.pdf", output_files.PLOT, content)
        for name, content in contents.items()
    ]
    output_files.write(*outputs)
    return [output.path for output in outputs]
