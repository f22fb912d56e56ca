"""Draws axes as an SVG image that is cropped to what they show. Importing this module imports matplotlib.

Matplotlib's own cropping lays every tick and text out once to measure it, and again to draw it. Here the axes are
drawn once, the place of each text is noted on the way, and the image's view is set afterwards.
"""

import io
import re
from functools import lru_cache
from typing import Any

from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D, Bbox

_MARGIN = 5  # points
_VIEW = re.compile(r'width="[^"]*" height="[^"]*" viewBox="[^"]*"')


@lru_cache(maxsize=1024)
def _text_size(text: str, font: Any, ismath: Any) -> tuple[float, float, float]:
    """Return the width, height and descent of a text in points. The plots of a report share most of their texts."""
    return text_to_path.get_text_width_height_descent(text, font, ismath)


class _MeasuringRenderer(RendererSVG):
    """A renderer that lists in ``text_boxes`` where it has drawn text, in points from the lower left corner."""

    def __init__(self, width: float, height: float, file: io.StringIO) -> None:
        super().__init__(width, height, file, metadata={"Date": None, "Creator": None})
        self.text_boxes: list[Bbox] = []

    def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
        return _text_size(s, prop.copy(), ismath)  # a copy, since a font's properties can change

    def draw_text(
        self,
        gc: Any,
        x: float,
        y: float,
        s: str,
        prop: Any,
        angle: float,
        ismath: Any = False,
        mtext: Any = None,
    ) -> None:
        super().draw_text(gc, x, y, s, prop, angle, ismath, mtext)
        width, height, descent = self.get_text_width_height_descent(s, prop, ismath)
        placing = Affine2D().rotate_deg(angle).translate(x, self.height - y)
        self.text_boxes.append(Bbox(placing.transform([(0, -descent), (width, height - descent)])))


def _give_room(ax: Any) -> None:
    """Enlarge the figure around its axes, which keep their size. Lines that lie outside a figure are not drawn."""
    ax.figure.set_size_inches(3 * ax.figure.get_size_inches())
    ax.set_position(Bbox((ax.get_position().get_points() + 1) / 3))


def cropped_svg(ax: Any) -> str:
    """Return the SVG of axes with their labels and legend. Their figure must have 72 dots to the inch."""
    _give_room(ax)
    width, height = ax.figure.bbox.size
    file = io.StringIO()
    renderer = _MeasuringRenderer(width, height, file)
    ax.figure.patch.draw(renderer)
    ax.draw(renderer)
    renderer.finalize()
    boxes = [ax.bbox, *renderer.text_boxes]
    if legend := ax.get_legend():
        boxes.append(legend.get_frame().get_bbox())
    box = Bbox.union(boxes).padded(_MARGIN)
    view = (
        f'width="{box.width:.2f}pt" height="{box.height:.2f}pt" '
        f'viewBox="{box.x0:.2f} {height - box.y1:.2f} {box.width:.2f} {box.height:.2f}"'
    )
    return _VIEW.sub(view, file.getvalue(), count=1)
