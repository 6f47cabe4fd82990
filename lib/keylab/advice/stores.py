"""Measure the layouts for records with fields, by running the records job on the user's sample."""

import re
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import Any

from keylab import units
from keylab.advice.corrections import allow_for_ids, allow_for_rounding, allow_for_sampling
from keylab.advice.long_values import VALUE_LIMIT, ValueLimit, effect_of_raising
from keylab.advice.question import Question
from keylab.arguments import listed
from keylab.errors import TooBig
from keylab.jobs.records import Buckets, CompressedString, Records, Store
from keylab.jobs.records.workload import Stretched
from keylab.lab.compare import compare
from keylab.lab.layouts.loading import load
from keylab.lab.memory.capacity import HEADROOM
from keylab.layout import Client
from keylab.results.runs import Run
from keylab.servers import copies
from keylab.servers.cluster import start
from keylab.servers.tracing import trace
from keylab.show.result import Result

AWKWARD = (Buckets, CompressedString)
MEASURED_TTL = timedelta(days=1)  # Any TTL takes the same memory, and this one cannot run out.
BUCKET_NUMBER = re.compile(r"(?<=bucket:)\d+(?=['\" ])")  # at the end of a key in a trace
ROUNDS = 9  # of timing. The advice is mostly about memory, which needs none.
TYPICAL = 1_000  # how many of the sampled records are used to check the layouts


class SampledRecords(Records):
    def __init__(self, question: Question) -> None:
        sample, self.question = question.sample, question
        typical = [
            record for _, record in sample.stretched(TYPICAL, TYPICAL, question.seed).records
        ]
        ttl = MEASURED_TTL if question.ttl else None
        super().__init__(typical, question.prefix, ttl, sample.schema)

    def workload(self, size: int, seed: int) -> Stretched:
        return self.question.sample.stretched(size, self.question.target, seed)

    def fill(self, layout: type[Store], r: Client, workload: Stretched) -> None:
        load(r, self.build(layout, r), workload)


def price_stores(question: Question, layouts: Iterable[type[Store]] | None) -> Result:
    sample, measured = question.sample, question.measured
    needed = measured * sample.mean_bytes * len(Records.palette) * HEADROOM
    if needed > (free := copies.free_memory()):
        raise TooBig(
            f"Records of {units.memory(sample.mean_bytes)} are too large to measure here: "
            f"{measured:,} of them in each layout need about {units.memory(needed)}, "
            f"and {units.memory(free)} is free. Ask for a smaller size."
        )
    job = SampledRecords(question)
    chosen = listed(job.layouts if layouts is None else layouts, "layouts")
    result = _measure(job, chosen, {})
    working = [each for each, run in zip(chosen, result.runs, strict=True) if run.memory]
    limit = ValueLimit(sample, result.setup["servers"][""]["limits"][VALUE_LIMIT], working)
    for layout, run in zip(chosen, result.runs, strict=True):
        run.awkward = issubclass(layout, AWKWARD)
        if run.memory:
            allow_for_sampling(run.memory, sample.count, limit.costs(layout), limit.doubt(layout))
    result.setup["notes"] += limit.notes()
    hashes = [each for each in working if limit.share_past(each)]
    if hashes and (raised := limit.enough()) > limit.longest:
        after = _measure(
            job, hashes, {VALUE_LIMIT: raised}, operations=["read_field", "write"], safety=False
        )
        result.setup["notes"] += [
            effect_of_raising(raised, run.layout, result, after) for run in after.runs if run.memory
        ]
    with start(question.config, question.binary) as r:
        result.setup["commands"] = {each.__name__: _commands(r, question, each) for each in working}
    return result


def _measure(
    job: SampledRecords, layouts: list[type[Store]], raised: dict[str, int], **options: Any
) -> Result:
    question = job.question
    config, binary = {**question.config, **raised}, question.binary
    result = compare(
        job, layouts, [question.measured], config=config, binary=binary, seed=question.seed,
        rounds=ROUNDS, **options,
    )  # fmt: skip
    with start(config, binary) as r:
        for layout, run in zip(layouts, result.runs, strict=True):
            if run.memory:
                allow_for_rounding(r, question, run.memory, partial(job.fill, layout))
                allow_for_ids(r, question, run, partial(job.fill, layout))
            elif run.status != "left out":
                _hide_values(run)
    return result


def _hide_values(run: Run) -> None:
    """Reword a failure so that it quotes none of the user's data, since advice gets shared."""
    error = re.search(r"(?:^|\) raised )(\w*(?:Error|Exception)): ", run.reason)
    fault = f"raised {error[1]}" if error else "did not give the right answer"
    run.reason = (
        f"it {fault} on some record (to see which, run keylab.check on records.Records(rows))"
    )


def _commands(r: Client, question: Question, layout: type[Store]) -> str:
    """Python that makes the store, and what it sends, with placeholders for ids and values."""
    schema, prefix = question.sample.schema, question.prefix
    options: dict[str, Any] = {}
    if issubclass(layout, Buckets):
        options["capacity"] = question.capacity
    if question.ttl:
        options["ttl"] = question.ttl
    r.flushall()
    store = layout(r, schema, prefix, **options)
    record, field = {field: f"<{field}>" for field in schema.fields}, schema.fields[0]
    store.write("<id>", record)  # a first write may also record the format
    calls = {
        "write": (record,),
        "read": (),
        "read_field": (field,),
        "update_field": (field, record[field]),
        "delete": (),
    }
    package = "records." if layout.__module__.startswith("keylab.") else ""
    shown = "".join(f", {name}={value!r}" for name, value in options.items())
    imports = "import datetime; " if question.ttl else ""
    lines = [
        f"{imports}store = {package}{layout.__name__}(r, records.{schema!r}, {prefix!r}{shown})",
        "# r is your redis-py client, and records is keylab.jobs.records. The store sends these:",
    ]
    for operation, args in calls.items():
        sent = trace(r, getattr(store, operation), "<id>", *args).sent(len(prefix) + 200)
        lines += [f"# {operation}", *sent]
    return BUCKET_NUMBER.sub(f"<crc32(id) % {question.buckets}>", "\n".join(lines))
