"""A counterexample as a timeline: a lane per client, with time running down the page."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from keylab.explorer.story import RUNS
from keylab.servers.wire import Wording
from keylab.show.figure import GREY, PLAIN, Chart, colour

if TYPE_CHECKING:
    from keylab.explorer.findings import Counterexample

LANE_COLOURS = (4, 5, 0, 2, 3)
FATAL = "#D55E00"
CHARACTERS_ACROSS = 120
LINE_INCHES = 0.16
TYPE = {"ha": "center", "va": "top", "ma": "left", "family": "monospace", "size": 8.5, **PLAIN}


def timeline(found: Counterexample) -> Chart:
    wording, width = Wording(), max(CHARACTERS_ACROSS // len(found.clients) - 6, 12)
    boxes = []
    for index, step in enumerate(found.steps):
        sent, outcome = step.told(wording)
        parts = [f"{index + 1}. {sent}", outcome, *["◀ fatal step"] * (index == found.fatal)]
        boxes.append([line for part in parts for line in textwrap.wrap(part, width, max_lines=5)])
    lines_high = sum(len(box) + 1.6 for box in boxes) + 0.6
    footer = [
        f"The shortest failing schedule found on {found.server}. From the fatal step on, "
        "no schedule tried ends well."
    ]
    subject = f"timeline of {len(found.steps)} steps by {', '.join(found.clients)}"
    chart = Chart(subject, f"Broken: {found.failure}", footer, lines_high * LINE_INCHES + 1.1)
    (axes,) = chart.panels(1)
    for lane in range(len(found.clients)):
        axes.axvline(lane, color=colour(LANE_COLOURS[lane % len(LANE_COLOURS)]), lw=2, alpha=0.5)
    top = 1.1
    for index, (step, box) in enumerate(zip(found.steps, boxes, strict=True)):
        lane, fatal = found.clients.index(step.client), index == found.fatal
        frame = {
            "boxstyle": "round,pad=0.45",
            "fc": "#fdeee4" if fatal else "white",
            "ec": FATAL if fatal else colour(LANE_COLOURS[lane % len(LANE_COLOURS)]),
            "lw": 2.2 if fatal else 1,
            "ls": "-" if step.fate == RUNS else "--",
        }
        axes.text(lane, top, "\n".join(box), bbox=frame, **TYPE)
        top += len(box) + 1.6
    axes.set(xlim=(-0.5, len(found.clients) - 0.5), ylim=(lines_high, 0), yticks=[])
    axes.set_xticks(range(len(found.clients)), found.clients, fontweight="bold", **PLAIN)
    axes.tick_params(labeltop=True, labelbottom=False, length=0, labelsize=10)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.set_ylabel("← time", color=GREY)
    return chart
