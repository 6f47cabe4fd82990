"""A result at its largest size, as tables of text."""

from collections.abc import Mapping

from keylab import units
from keylab.results.constraints import Constraints
from keylab.results.measurements import Measurements
from keylab.results.runs import HAZARDS, Origin, Run, ServerFacts
from keylab.results.tables import Row, share_off
from keylab.results.verdict_words import doubt_notes, growth_notes, hazards_in_words

PROVEN_BY_SHAPE = {"race": "atomic", "crash": "atomic", "resend": "harmless"}
TTL_COLUMN = "keys with a TTL"
Cells = dict[str, str]  # by column


def provenance(origin: Origin, recorded: bool) -> str:
    servers = dict.fromkeys(map(described, origin["servers"].values()))
    verb = "Recorded" if recorded else "Measured"
    return f"{verb} on {units.listing(list(servers))}; {origin['cpu']}; {origin['date']}."


def described(facts: ServerFacts) -> str:
    words = facts["version"]
    if facts["nodes"]:
        words += f" as a cluster of {facts['nodes']} on one machine"
    if not facts["allocator"].startswith("jemalloc"):
        words += f" with {facts['allocator']} malloc, not the usual jemalloc"
    if settings := given_settings(facts):
        words += f" with {settings}"
    return words


def given_settings(facts: ServerFacts) -> str:
    """One of them may be the server's default, so they are not called changed."""
    return units.listing([f"{name} set to {to}" for name, to in facts.get("config", {}).items()])


def outcome_in_words(result: Measurements, run: Run, hazard: str) -> str:
    if (outcome := run.safety.get(hazard)) is None:
        return "unproven"
    proven = PROVEN_BY_SHAPE[hazard] if result.setup.get("proof") == "shape" else "passes"
    return proven if outcome else "FAILS"


def in_words(wanted: Constraints) -> str:
    limits = []
    if wanted.max_memory is not None:
        limits.append(f"at most {units.memory(wanted.max_memory)} of memory")
    if wanted.max_stall_ms is not None:
        limits.append(f"no stall over {units.duration(wanted.max_stall_ms * 1000)}")
    goal = "the least memory" if wanted.goal == "memory" else "the least mean time per call"
    said = [
        f"The goal is {goal}, with {units.listing(limits)}." if limits else f"The goal is {goal}."
    ]
    if wanted.min_saving and wanted.goal == "memory":
        said.append(
            f"A layout that is awkward to use has to save {units.share(wanted.min_saving)}."
        )
    if len(wanted.mix) > 1 and len(set(wanted.mix.values())) == 1:
        names = [f"“{name}”" for name in wanted.mix]
        said.append(f"The calls are {units.listing(names)}, in equal parts.")
    elif wanted.mix.keys() - {"", "call"}:
        total = sum(wanted.mix.values())
        shares = [f"{units.share(weight / total)} “{name}”" for name, weight in wanted.mix.items()]
        said.append(f"The calls are {units.listing(shares)}.")
    if wanted.rtt_ms:
        said.append(f"Each round trip adds {units.duration(wanted.rtt_ms * 1000)} of network time.")
    if wanted.accept:
        said.append(f"The verdict accepts {hazards_in_words(wanted.accept)}.")
    return " ".join(said)


def as_text(result: Measurements) -> str:
    lines = []
    for heading, rows in tables(result).items():
        lines.append(heading)
        for name, cells in rows.items():
            said = cells if isinstance(cells, str) else ", ".join(map(" ".join, cells.items()))
            lines.append(f"  {name}: {said}")
    return "\n".join([*lines, *notes(result), provenance(result.setup, result.recorded)])


def _heading(result: Measurements) -> str:
    heading, timed_at = f"{result.setup['job']}: memory {result.where()}", result.nearest_measured()
    if not any(run.samples for run in result.runs):
        return f"{heading}."
    sample = "" if timed_at == result.sizes[-1] else f" {result.where(timed_at)}"
    return f"{heading}, and each operation's latency{sample}."


def notes(result: Measurements) -> list[str]:
    runs = [row.run for row in result.rows(operation=result.operations[0])]
    working = {run.name: run.reason for run in runs if run.status == "ok"}
    remarks = [f"{name} {reason}." for name, reason in working.items() if reason]
    general = [*result.cautions, *result.setup.get("notes", [])]
    for run in (run for run in runs if run.status == "ok"):
        remarks += [*growth_notes(run, result.operations), *doubt_notes(run, run.safety)]
    if failing := [run.name for run in runs if run.status == "ok" and run.counterexamples]:
        remarks.append(f"To see how a layout fails, call .counterexample({failing[0]!r}).")
    differing = [f"The layouts do different jobs. {each}" for each in result.differences]
    return [*differing, *result.lapses(working), *remarks, *general]


def _cells(result: Measurements) -> dict[str, Cells | str]:
    """For each layout, its figures or the reason why it has none."""
    layouts: dict[str, Cells | str] = {}
    timed = result.rows(result.nearest_measured())
    for row in result.rows(operation=result.operations[0]):
        if row.run.status == "ok":
            own = [each for each in timed if each.name == row.name]
            layouts[row.label] = _figures(result, row, own)
        else:
            layouts[row.label] = f"{row.run.status}: {row.run.reason}"
    return layouts


def _figures(result: Measurements, row: Row, timed: list[Row]) -> Cells:
    run, item = row.run, result.setup["item"]
    cells = {f"per {item}": row.about("bytes_per_item") if run.memory else "not forecast"}
    if run.memory and len(run.memory.node_bytes) > 1:
        cells["fullest node"] = row.about("fullest_node_share")
    if any(each.ttl_share for each in result.runs) and "ttl_share" in row.figures:
        cells[TTL_COLUMN] = row.about("ttl_share")
    for each in timed:
        if "latency_us" in each.figures:
            error = each.run.answer_errors.get(each.operation)
            off = f" (answers up to {share_off(error)})" if error else ""
            cells[each.operation] = each.about("latency_us") + off
    for hazard in HAZARDS:
        if run.safety.get(hazard) is not None or hazard in run.evidence:
            cells[hazard] = outcome_in_words(result, run, hazard)
    return cells


def tables(result: Measurements) -> dict[str, Mapping[str, Cells | str]]:
    """Each table by its heading."""
    found: dict[str, Mapping[str, Cells | str]] = {_heading(result): _cells(result)}
    loaded = {
        row.label if len(result.operations) == 1 else f"{row.label}, {row.operation}": row
        for row in result.rows(result.nearest_measured())
        if row.operation in row.run.loads
    }
    if loaded:
        clients = max(row.run.loads[row.operation].clients for row in loaded.values())
        callers = "1 caller repeats" if clients == 1 else f"{clients} callers repeat"
        heading = f"While {callers} an operation, the neighbours' plain GETs wait:"
        found[heading] = {name: _waits(row) for name, row in loaded.items()}
        found["The callers' own figures:"] = {name: _calls(row) for name, row in loaded.items()}
    return found


def _waits(row: Row) -> Cells:
    return {
        column: f"{row.about(f'neighbour_{name}_us')} (idle {row.about(f'idle_{name}_us')})"
        for column, name in {"p50": "p50", "p99": "p99", "longest": "max"}.items()
    }


def _calls(row: Row) -> Cells:
    limit = row.run.loads[row.operation].limited_by
    return {
        "p50": row.about("p50_us"),
        "p99": row.about("p99_us"),
        "round trips": row.about("round_trips_under_load"),
        "calls a second": f"{row.about('calls_per_second')} (limited by the {limit})",
        "server busy": row.about("server_busy"),
    }
