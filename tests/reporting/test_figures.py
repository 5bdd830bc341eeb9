import pytest

from cmlreid_jax.reporting.figures import _curves
from cmlreid_jax.reporting.tables import Stat


@pytest.mark.parametrize("switches", [0, 2, 9])
def test_the_legend_lies_within_the_figure(switches):
    labels = [f"Method {number}" + ", retention.fusion=0.5" * switches for number in range(11)]
    figure = _curves({label: [[Stat(50)]] for label in labels}, ["street"])
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.texts] == labels
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
