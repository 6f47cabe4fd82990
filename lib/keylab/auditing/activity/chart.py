"""The longest calls in a slow log, beside those of an earlier audit."""

from keylab import units
from keylab.auditing.activity.records import Activity
from keylab.auditing.activity.sentences import label
from keylab.results.stats import exactly
from keylab.show.figure import Chart, colour
from keylab.show.panels import Bar, bars_inches, draw_bars

MOST_BARS = 5


def longest_calls(logs: dict[str, Activity], provenance: str) -> Chart:
    """A panel for each log, on one scale. Its key says when it was, such as "Before"."""
    panels = {}
    for index, (when, log) in enumerate(logs.items()):
        worst = sorted(log.slow, key=lambda row: -row.worst_ms)[:MOST_BARS]
        bars = [Bar(label(row), colour(4 * index), exactly(row.worst_ms * 1_000)) for row in worst]
        nothing = Bar("", "", None, _on_the_longest(log))
        in_all = f" (all calls took {units.duration(log.seconds * 1e6)})" if log.commands else ""
        panels[f"{when}: the longest call of each kind{in_all}"] = bars or [nothing]
    every = [bar for bars in panels.values() for bar in bars]
    chart = Chart(
        "the longest call of each command and family",
        " ".join(f"{when}, {_on_the_longest(log)}." for when, log in logs.items()),
        ["Times are the server's own, from its slow log.", provenance],
        len(panels) * bars_inches([bar.name for bar in max(panels.values(), key=len)]) + 0.9,
    )
    for axes, (title, bars) in zip(
        chart.panels(len(panels), columns=1), panels.items(), strict=True
    ):
        draw_bars(axes, bars, "duration", title, every)
    return chart


def _on_the_longest(log: Activity) -> str:
    row = max(log.slow, key=lambda row: row.worst_ms, default=None)
    took = f"{units.duration(row.worst_ms * 1_000)} ({label(row)})" if row else ""
    if log.misses_calls:
        gap = "the log was full" if log.is_full else "the log was read only in part"
        return f"{gap}, so the longest call may be missing" + (
            took and f": it took at least {took}"
        )
    if not row and (log.threshold_ms or 0) > 0:
        return f"no call reached the log's threshold of {log.threshold_ms:g} ms"
    return f"the longest call took {took}" if row else "the audit saw no call"
