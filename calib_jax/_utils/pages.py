"""Renders a page as one file, with its figures inside it."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("calib_jax._utils"), jinja2.PackageLoader("calib_jax", ".")]
    ),
    autoescape=True,
)


def render_page(template: str, figures: Iterable[tuple[str, Figure]], **values: Any) -> bytes:
    """`template` is a path within the package.

    `figures` is lazy, so that they are drawn under the setting below.
    """
    # Names are the user's text, never Matplotlib's mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        plots = [(title, _data_uri(figure)) for title, figure in figures]
    page = _TEMPLATES.get_template(template).render(plots=plots, **values)
    return page.encode(errors="backslashreplace")


def new_figure(
    columns: int, *, width: float, height: float, rows: int = 1
) -> tuple[Figure, Sequence[Axes]]:
    figure = Figure((width, height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    # Matplotlib copies each label into a comment, and XML forbids control characters even there.
    svg = re.sub(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]", b"", buffer.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
