import pytest
from core_helpers import simulated
from matplotlib.figure import Figure

from calib_jax import plots


def new_axes():
    return Figure((3.25, 3.25), layout="constrained").subplots()


@pytest.mark.parametrize("sharpen", [0.2, 1.0, 4.0])
def test_the_legend_stays_off_the_curve(sharpen):
    ax = plots.reliability_diagram(*simulated(0, 2000, 10, sharpen), ax=new_axes())
    ax.figure.draw_without_rendering()
    box, curve = ax.get_legend().get_window_extent(), ax.lines[-1]
    assert not ax.transData.transform_path(curve.get_path()).intersects_bbox(box, filled=False)
    assert box.y0 >= 0


def test_models_share_a_diagram_under_their_own_labels_and_colours():
    ax = new_axes()
    for label, color, sharpen in (("_ours $1", "green", 1.0), ("theirs", "black", 3.0)):
        plots.reliability_diagram(*simulated(0, 500, 3, sharpen), label=label, color=color, ax=ax)
    names = [text.get_text().partition(",")[0] for text in ax.get_legend().get_texts()]
    assert names == ["_ours $1", "theirs", "95% noise band", "Perfect calibration"]
    assert [line.get_color() for line in ax.lines[1:]] == ["green", "black"] and not ax.patches
