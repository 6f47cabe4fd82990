"""Measure the layouts for ids with no fields, which only need to say whether an id is present."""

import math
from functools import partial
from typing import NamedTuple
from zlib import crc32

from keylab.advice.corrections import allow_for_ids, allow_for_sampling
from keylab.advice.question import Question
from keylab.arguments import as_ms
from keylab.jobs.records.recommended import PER_BUCKET
from keylab.jobs.records.workload import Stretched
from keylab.lab.bench import bench
from keylab.lab.layouts.calls import Operation
from keylab.lab.layouts.loading import stream
from keylab.layout import Client
from keylab.servers.cluster import start
from keylab.servers.single import has_command
from keylab.show.result import Result

DAY_MS = 86_400_000  # Any TTL takes the same memory, and this one cannot run out.


class IdLayout(NamedTuple):
    """A layout of ids, as its three commands."""

    summary: str
    read: str
    write: str
    delete: str
    expiring_write: str = ""
    drawback: str = ""


LAYOUTS = {
    "KeyPerId": IdLayout(
        "A key for each id.",
        "EXISTS {prefix}{id}",
        "SET {prefix}{id} 1",
        "DEL {prefix}{id}",
        "SET {prefix}{id} 1 PX {ttl}",
    ),
    "OneSet": IdLayout(
        "One SET that holds all the ids.",
        "SISMEMBER {prefix}ids {id}",
        "SADD {prefix}ids {id}",
        "SREM {prefix}ids {id}",
        drawback="gives up TTLs and eviction per id, and is one key, which a cluster cannot spread",
    ),
    "Buckets": IdLayout(  # hashes, since a small SET of text is compact only from Redis 7.2
        "Many compact hashes, each with about 100 ids as its fields.",
        "HEXISTS {prefix}bucket:{bucket} {id}",
        "HSET {prefix}bucket:{bucket} {id} 1",
        "HDEL {prefix}bucket:{bucket} {id}",
        "HSETEX {prefix}bucket:{bucket} PX {ttl} FIELDS 1 {id} 1",
        "gives up eviction per id, set operations and, on a server without HSETEX, TTLs",
    ),
    "Bitmap": IdLayout(
        "One string, with a bit for each number from the lowest id up.",
        "GETBIT {prefix}bits {bit}",
        "SETBIT {prefix}bits {bit} 1",
        "SETBIT {prefix}bits {bit} 0",
        drawback="gives up TTLs, holds only whole numbers, and is as large as the range of the ids",
    ),
}
AWKWARD = ("Buckets", "Bitmap")


def price_membership(question: Question) -> Result:
    sample, config, binary = question.sample, question.config, question.binary
    with start(config, binary) as r:
        layouts = _offered(r, question)
    functions = {name: partial(_stored, question, layout) for name, layout in layouts.items()}
    result = bench(functions, [question.measured], name="membership", item="id", config=config,
                   binary=binary, seed=question.seed)  # fmt: skip
    costs = [(share, float(len(name.encode()))) for share, (name, _) in sample.weighted()]
    with start(config, binary) as r:
        for run in result.runs:
            layout = layouts[run.layout]
            run.summary, run.drawback = layout.summary, layout.drawback
            run.evidence = {}  # A counterexample would quote the user's ids.
            run.awkward = run.layout in AWKWARD
            if run.memory and run.layout != "Bitmap":  # A bitmap does not store its ids.
                allow_for_ids(r, question, run, partial(_fill, question, layout))
                allow_for_sampling(run.memory, sample.count, costs)
    result.setup["notes"], result.setup["cautions"] = [], []  # bench's are for a layout's author.
    if question.ttl:
        result.setup["notes"].append(
            "Layouts that cannot expire an id on this server are left out."
        )
    result.setup["commands"] = {name: _shown(question, each) for name, each in layouts.items()}
    return result


def _offered(r: Client, question: Question) -> dict[str, IdLayout]:
    if question.ttl:
        return {
            name: layout._replace(write=layout.expiring_write)
            for name, layout in LAYOUTS.items()
            if layout.expiring_write and has_command(r, layout.expiring_write.split()[0])
        }
    dense = question.sample.ids.dense_integers
    return {name: layout for name, layout in LAYOUTS.items() if dense or name != "Bitmap"}


def _command(question: Question, text: str, ids: Stretched, index: int) -> tuple[str, ...]:
    name, _ = ids.item(index % ids.size)
    bucket = crc32(name.encode()) % math.ceil(ids.size / PER_BUCKET)
    bit = int(index % ids.size * question.sample.ids.gap)
    parts = {"prefix": question.prefix, "id": name, "bucket": bucket, "bit": bit, "ttl": DAY_MS}
    return tuple(word.format_map(parts) for word in text.split())


def _fill(question: Question, layout: IdLayout, r: Client, ids: Stretched) -> None:
    stream(r, (_command(question, layout.write, ids, index) for index in range(ids.size)))


def _stored(question: Question, layout: IdLayout, r: Client, n: int) -> dict[str, Operation]:
    ids = question.sample.stretched(n, question.target, question.seed)
    _fill(question, layout, r, ids)

    def send(text: str, index: int) -> None:
        r.execute_command(*_command(question, text, ids, index))

    def read(index: int) -> bool:
        return bool(r.execute_command(*_command(question, layout.read, ids, index)))

    return {
        "read": read,
        "write": partial(send, layout.write),
        "delete": partial(send, layout.delete),
    }


def _shown(question: Question, layout: IdLayout) -> str:
    return f"# write\n{layout.write}\n# read\n{layout.read}\n# delete\n{layout.delete}".format(
        prefix=question.prefix,
        id="<id>",
        bucket=f"<crc32(id) % {question.buckets}>",
        bit="<id - the lowest id>",
        ttl=as_ms(question.ttl, "ttl") if question.ttl else None,
    )
