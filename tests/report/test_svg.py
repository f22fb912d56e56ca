"""A cropped image shows all that matplotlib's own measurement finds, and little more."""

from xml.etree import ElementTree

import numpy as np
import pytest

pytest.importorskip("matplotlib")

from matplotlib.figure import Figure

from pkpred.report.svg import cropped_svg


def test_labels_and_a_legend_outside_the_figure_are_in_view():
    ax = Figure((3, 2), dpi=72).subplots()
    ax.plot([0, 1], [0, 12345], color="#123456", label="a name that is far wider than the axes above it")
    ax.set(xlabel="Time\n(h)", ylabel="A title that is longer than its axis")
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.5), frameon=False)

    image = ElementTree.fromstring(cropped_svg(ax))

    left, top, width, height = map(float, image.get("viewBox").split())
    bottom = ax.figure.bbox.height - top - height
    box = ax.get_tightbbox()
    margins = np.array([box.x0 - left, box.y0 - bottom, left + width - box.x1, bottom + height - box.y1])
    assert ((margins > 0) & (margins < 10)).all()
    lines = [path.get("d") for path in image.iter() if "#123456" in path.get("style", "")]
    assert len(lines) == 2  # the curve, and its key in the legend
    assert all(lines)
