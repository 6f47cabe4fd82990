"""A chart's default title: the best against the worst, as a person would say it."""

from collections.abc import Sequence

from keylab import units
from keylab.results.tables import METRICS, Row, best_of, within_idle

SAYINGS = {
    "bytes_per_item": "each {item} takes {figure}",
    "bytes": "the data takes {figure}",
    "fullest_node_share": "the fullest node holds {figure} of the data",
    "server_us": "{doer} keeps the server busy for {figure}",
    "latency_us": "{doer} takes {figure}",
    "stall_us": "{doer} blocks the server for {figure}",
    "round_trips": "{doer} needs {figure} round trip{s}",
    "commands": "{doer} runs {figure} command{s}",
    "wire_bytes": "{doer} moves {figure} over the network",
    "calls_per_second": "the server manages {doer} {figure} times a second",
    "round_trips_under_load": "{doer} needs {figure} round trip{s} under load",
    "neighbour_p50_us": "{doer} makes other clients wait a median of {figure}",
    "neighbour_p99_us": "{doer} puts other clients' p99 at {figure}",
    "neighbour_max_us": "{doer} makes other clients wait up to {figure}",
}
MOST_NAMED = 3


def _ranked(rows: Sequence[Row], metric: str) -> list[Row]:
    """The rows, best first. A throughput is left out unless the server was what limited it."""
    if metric == "calls_per_second":
        rows = [row for row in rows if row.run.loads[row.operation].limited_by == "server"]
    return sorted(
        rows, key=lambda row: row.figures[metric].value, reverse=metric == "calls_per_second"
    )


def finding(rows: Sequence[Row], metric: str, item: str, by_operation: bool = False) -> str:
    """Compare the best row with the worst. All share a size, and an operation or a layout."""
    rows = _ranked(rows, metric)
    if not rows:
        return "the clients or the cores set the pace, so the server's own limit is not known"
    best = next((row for row in rows if not row.run.pitfall), rows[0])
    worst = rows[-1]

    def figure(row: Row) -> str:
        return units.FORMATS[METRICS[metric].unit](row.figures[metric].value)

    def who(row: Row) -> str:
        alike = [each for each in rows if figure(each) == figure(row)]
        if by_operation:
            return f"on {_named([operation_in_words(each.operation) for each in alike], len(rows))}"
        return f"with {_named([each.label for each in alike], len(rows))}"

    doer = best.name if by_operation else operation_in_words(best.operation)
    saying = SAYINGS.get(metric, f"{METRICS[metric].label} is {{figure}}")

    def said(row: Row) -> str:
        plural = "" if row.figures[metric].value == 1 else "s"
        return f"{saying.format(item=item, doer=doer, figure=figure(row), s=plural)} {who(row)}"

    if within_idle(rows, metric):
        return f"other clients wait about as long during {doer} as on an idle server"
    if figure(worst) == figure(best):
        return said(best)
    if within_idle([best], metric):
        return f"{said(worst)}, but about as on an idle server {who(best)}"
    if worst in best_of([best, worst], metric):
        return f"{said(best)} and {figure(worst)} {who(worst)}, which is too close to call"
    return f"{said(best)}, but {figure(worst)} {who(worst)}"


def operation_in_words(operation: str) -> str:
    """An operation's name in quotes, since one like "has" would otherwise read as a verb."""
    return "a call" if operation == "call" else f"“{operation}”"


def _named(names: list[str], out_of: int) -> str:
    if len(names) <= MOST_NAMED:
        return units.listing(names)
    if len(names) == out_of:
        return f"all {out_of}"
    return f"{names[0]} and {len(names) - 1} others"


def sentence(words: str) -> str:
    return words[0].upper() + words[1:]
