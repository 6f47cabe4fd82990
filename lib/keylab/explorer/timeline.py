"""A counterexample as a timeline: a lane per client, with time running down the page."""

import textwrap

from keylab.explorer.story import RUNS, TIME, TakenStep
from keylab.servers.wire import Wording
from keylab.show.figure import GREY, PLAIN, Chart, colour

LANE_COLOURS = (4, 5, 0, 2, 3)
FATAL = "#D55E00"
CHARACTERS_ACROSS = 120
LINE_INCHES = 0.16
TYPE = {"ha": "center", "va": "top", "ma": "left", "family": "monospace", "size": 8.5, **PLAIN}


def timeline(
    clients: list[str], steps: list[TakenStep], failure: str, fatal_index: int | None, server: str
) -> Chart:
    lanes = {name: colour(LANE_COLOURS[i % len(LANE_COLOURS)]) for i, name in enumerate(clients)}
    if any(step.client == TIME for step in steps):
        lanes[TIME] = GREY
    wording, width = Wording(), max(CHARACTERS_ACROSS // len(lanes) - 6, 12)
    boxes = []
    for index, step in enumerate(steps):
        sent, outcome = step.told(wording)
        task = f"task {step.task_number}: " if step.task_number else ""
        parts = [f"{index + 1}. {task}{sent}", outcome]
        if index == fatal_index:
            parts.append("◀ fatal step")
        boxes.append([line for part in parts for line in textwrap.wrap(part, width, max_lines=5)])
    lines_high = sum(len(box) + 1.6 for box in boxes) + 0.6
    footer = [
        f"The shortest failing schedule found on {server}. After the fatal step, "
        "every schedule that was tried fails."
    ]
    subject = f"timeline of {len(steps)} steps by {', '.join(clients)}"
    chart = Chart(subject, f"Broken: {failure}", footer, lines_high * LINE_INCHES + 1.1)
    (axes,) = chart.panels(1)
    for lane, lane_colour in enumerate(lanes.values()):
        axes.axvline(lane, color=lane_colour, lw=2, alpha=0.5)
    top = 1.1
    for index, (step, box) in enumerate(zip(steps, boxes, strict=True)):
        lane, fatal = list(lanes).index(step.client), index == fatal_index
        frame = {
            "boxstyle": "round,pad=0.45",
            "fc": "#fdeee4" if fatal else "white",
            "ec": FATAL if fatal else lanes[step.client],
            "lw": 2.2 if fatal else 1,
            "ls": "-" if step.fate == RUNS else "--",
        }
        axes.text(lane, top, "\n".join(box), bbox=frame, **TYPE)
        top += len(box) + 1.6
    axes.set(xlim=(-0.5, len(lanes) - 0.5), ylim=(lines_high, 0), yticks=[])
    axes.set_xticks(range(len(lanes)), list(lanes), fontweight="bold", **PLAIN)
    axes.tick_params(labeltop=True, labelbottom=False, length=0, labelsize=10)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.set_ylabel("← time", color=GREY)
    return chart
