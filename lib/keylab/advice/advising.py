"""`advise`: from a user's records to a layout decision at their scale."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from keylab import units
from keylab.advice.advice import Advice
from keylab.advice.cliffs import effect_of_raising, find_cliff
from keylab.advice.corrections import correct
from keylab.advice.reading import rows_of
from keylab.advice.sampling import Sample, Stratum
from keylab.arguments import as_ms
from keylab.errors import TooBig
from keylab.forecasts import sample_size
from keylab.jobs.records.base import Store
from keylab.jobs.records.job import Records
from keylab.jobs.records.recommended import Buckets
from keylab.lab import machine
from keylab.lab.capacity import HEADROOM
from keylab.lab.compare import compare
from keylab.layout import Client
from keylab.results.verdicts import Constraints
from keylab.servers.cluster import start
from keylab.servers.processes import Binary
from keylab.servers.tracing import trace
from keylab.show.result import Result

MOST_RECORDS, MOST_VALUES, MOST_BYTES = 100_000, 400_000, 20_000_000  # in the measured sample
UNSAMPLED = 5_000  # so few are simply measured
SHORTEST_MEASURED_TTL = timedelta(days=1)  # any TTL takes the same memory, and none must run out


def advise(
    records: Any,
    key: str = "id",
    size: int | str | None = None,
    prefix: str = "record:",
    *,
    ttl: timedelta | None = None,
    layouts: Iterable[type[Store]] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    config: Mapping[str, Any] | None = None,
    binary: Binary = None,
    seed: int = 0,
    **constraints: Any,
) -> Advice:
    """Measure a sample of `records` in each layout, and forecast `size` of them.

    `records` is a DataFrame, an iterable of dicts, or the path of a CSV, JSON, JSON Lines or
    Parquet file. `constraints` are those of `Result.verdict`; the goal is the least memory.
    """
    constraints = {"goal": "memory", **constraints}
    Constraints.of(Records.operations, **constraints)
    if not isinstance(key, str) or not isinstance(prefix, str):
        raise TypeError(f"key and prefix must be text, not {key!r} and {prefix!r}")
    if ttl is not None:
        as_ms(ttl, "ttl")
    asked = None if size is None else units.parse_count(size)
    sample = Sample(rows_of(records, key, encoding, delimiter), key)
    target = asked or sample.count
    measured = _sample_size(sample, target)
    rare = sample.rare(measured)
    job = Records(sample, prefix, ttl and max(ttl, SHORTEST_MEASURED_TTL), target, len(rare))
    chosen = list(job.layouts if layouts is None else layouts)
    needed = measured * sample.mean_bytes * len(chosen) * HEADROOM
    if needed > (free := machine.free_memory()):
        raise TooBig(
            f"Records of {units.memory(sample.mean_bytes)} are too large to measure here: "
            f"{measured:,} of them in each layout need about {units.memory(needed)}, "
            f"and {units.memory(free)} is free. Ask for a smaller size."
        )

    def run(
        layouts: list[Any], servers: dict[str, dict[str, Any]], sizes: Iterable[int], **options: Any
    ) -> Result:
        result = compare(
            job, layouts, sizes, config=config, binary=binary, servers=servers, seed=seed, **options
        )
        for name, own in servers.items():
            with start({**(config or {}), **own.get("config", {})}, binary) as r:
                for layout in layouts:
                    own_runs = result.runs_of(layout.__name__, name)
                    correct(r, job, layout, rare, [run for run in own_runs if run["memory"]])
        return Result(result.setup, result.runs).forecast(target)

    # A second size shows whether times grow.
    result = run(
        chosen, {"": {}}, [measured] if measured == target else [max(measured // 16, 1), measured]
    )
    working = [
        layout
        for layout, row in zip(chosen, result.rows(measured, "read"), strict=True)
        if row["status"] == "ok"
    ]
    names = [layout.__name__ for layout in working]
    cliff = find_cliff(sample, result.setup["servers"][""]["limits"], "Buckets" in names)
    notes = [*_about_the_sample(sample, result, rare), *cliff.notes]
    if cliff.raised and (
        affected := [layout for layout in working if layout.__name__ in cliff.layouts]
    ):
        servers: dict[str, dict[str, Any]] = {"default": {}, "raised": {"config": cliff.raised}}
        both = run(affected, servers, [measured], operations=["read_field", "write"], safety=False)
        notes += effect_of_raising(both, cliff.raised, target)
    with start(config, binary) as r:
        shown = Records(sample, prefix, ttl, target)
        commands = {layout.__name__: _commands(r, shown, layout) for layout in working}
    result.setup |= {"notes": notes, "commands": commands}
    return Advice(result, constraints)


def _sample_size(sample: Sample, target: int) -> int:
    values = sum(share * len(record) for share, (_, record) in sample.weighted())
    affordable = min(MOST_RECORDS, MOST_VALUES / values, MOST_BYTES / (sample.mean_bytes + 1))
    return sample_size(
        target, int(max(min(affordable, max(target / 100, UNSAMPLED)), 2 * Records.smallest_sample))
    )


def _about_the_sample(sample: Sample, result: Result, rare: list[Stratum]) -> list[str]:
    measured = result.measured_sizes[-1]
    notes = [
        f"Read {sample.count:,} records of {len(sample.schema.fields):,} fields besides the id, "
        f"with {units.memory(sample.mean_bytes)} of values on average; measured {measured:,}."
    ]
    if rare:
        notes.append(
            f"The largest records ({sum(stratum.count for stratum in rare):,} of them, up to "
            f"{units.memory(rare[0].bytes / rare[0].count)}) count towards memory by their share "
            "of the input, and are not timed."
        )
    notes += [
        f"{field!r} holds {kind} values, which are stored as text."
        for field, kind in sample.as_text.items()
    ]
    encodings = [
        f"{row['layout']} {' + '.join(_of_records(row['encodings']))}"
        for row in result.rows(measured, "read")
        if row["status"] == "ok"
    ]
    return [*notes, f"Encodings: {'; '.join(encodings)}."]


def _of_records(encodings: dict[str, int]) -> list[str]:
    """A lone key of its kind is the layout's note of its format."""
    return [name for name, keys in encodings.items() if keys > 1] or list(encodings)


def _constructor(job: Records, layout: Any) -> str:
    """Python that makes the store as it was measured. Buckets is compact only at its capacity."""
    options = f", capacity={job.target:_}" if issubclass(layout, Buckets) else ""
    if job.ttl:
        options += f", ttl={job.ttl!r}"
    home = "records." * layout.__module__.startswith("keylab.")
    return f"{home}{layout.__name__}(r, records.{job.sample.schema!r}, {job.prefix!r}{options})"


def _commands(r: Client, job: Records, layout: Any) -> str:
    r.flushall()
    store, (name, record) = job.build(layout, r), job.sample.first
    field = next(iter(record))
    store.expect(job.target)
    store.write(name, record)  # a first write may also record the format
    calls = {
        "write": (record,),
        "read": (),
        "read_field": (field,),
        "update_field": (field, record[field]),
        "delete": (),
    }
    lines = [f"store = {_constructor(job, layout)}"]
    for operation, args in calls.items():
        lines += [
            f"# {operation}",
            *trace(r, getattr(store, operation), name, *args).sent(longest=200),
        ]
    return "\n".join(lines)
