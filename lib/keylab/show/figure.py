"""The frame that every chart shares: a finding for a title, and a footer that names the server."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

# Okabe and Ito's colour-blind-safe set without its yellow, and three of Paul Tol's muted set.
COLOURS = (
    "#E69F00", "#882255", "#CC79A7", "#56B4E9", "#0072B2", "#009E73", "#332288", "#D55E00",
    "#999933",
)  # fmt: skip
MEDIANS = "Times are medians with 95% intervals, or with the range if there are under six samples."
GREY, PALE = "#555555", "#bbbbbb"
WIDTH = 10  # inches
PLAIN: dict[str, Any] = {"parse_math": False}  # a `$` in a user's text is a dollar sign


class Chart(Figure):
    """A matplotlib figure that shows itself in a notebook, without pyplot's global state."""

    def __init__(self, subject: str, finding: str, footer: Sequence[str], height: float) -> None:
        finding = finding.replace("≈", "")  # The sign is only for text that nbval compares.
        title = textwrap.fill(
            re.sub(r"(?<=\d) (?=(µs|ms|s|[kMGT]?B)\b)", "\N{NO-BREAK SPACE}", finding), 96
        )
        notes = "\n".join(textwrap.fill(line, 160) for line in footer)
        extra = 0.25 * title.count("\n") + 0.14 * notes.count("\n")
        super().__init__(figsize=(WIDTH, height + extra), dpi=100)
        FigureCanvasAgg(self)
        self.set_layout_engine("constrained", w_pad=0.08, h_pad=0.08)
        self.subject, self.finding = subject, finding
        self.suptitle(title, x=0.01, ha="left", fontsize=12, fontweight="bold", **PLAIN)
        self.supxlabel(notes, x=0.01, ha="left", fontsize=8, color=GREY, **PLAIN)

    def panels(self, count: int, share_y: bool = False, columns: int = 3) -> list[Axes]:
        columns = min(count, columns)
        rows = math.ceil(count / columns)
        grid = list(self.subplots(rows, columns, squeeze=False, sharey=share_y).flat)
        for axes in grid:
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(labelsize=9)
            axes.set_axisbelow(True)
        for spare in grid[count:]:
            spare.remove()
        return grid[:count]

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        with warnings.catch_warnings():  # The font may lack some of a label's characters.
            warnings.filterwarnings(
                "ignore", "Glyph .* missing|Matplotlib currently does not support"
            )
            self.savefig(image, format="png", metadata={"Software": None})
        return image.getvalue()

    def __repr__(self) -> str:
        return f"<Chart: {self.subject}>"


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]
