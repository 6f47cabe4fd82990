"""Ids with no fields: the cheapest way to know whether an id is there."""

from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

from keylab.advice.corrections import allow_for_ids, sampling_error
from keylab.advice.question import Question
from keylab.arguments import as_ms
from keylab.jobs.records.recommended import PER_BUCKET
from keylab.jobs.records.workload import Stretched
from keylab.lab.bench import Operation, bench
from keylab.lab.loading import stream
from keylab.layout import Client
from keylab.servers.cluster import start
from keylab.show.result import Result

MOST_BITS = 2**32


class Members(NamedTuple):
    """A layout as its three commands."""

    read: str
    write: str
    delete: str
    drawback: str = ""


LAYOUTS = {
    "KeyPerId": Members("EXISTS {prefix}{id}", "SET {prefix}{id} 1", "DEL {prefix}{id}"),
    "OneSet": Members(
        "SISMEMBER {prefix}ids {id}",
        "SADD {prefix}ids {id}",
        "SREM {prefix}ids {id}",
        "gives up TTLs and eviction per id, and is one key, which a cluster cannot spread",
    ),
    "Buckets": Members(  # hashes, since a small SET of text is compact only from Redis 7.2
        "HEXISTS {prefix}bucket:{bucket} {id}",
        "HSET {prefix}bucket:{bucket} {id} 1",
        "HDEL {prefix}bucket:{bucket} {id}",
        "gives up TTLs and eviction per id, and set operations such as SINTER and SCARD",
    ),
    "Bitmap": Members(
        "GETBIT {prefix}bits {bit}",
        "SETBIT {prefix}bits {bit} 1",
        "SETBIT {prefix}bits {bit} 0",
        "gives up TTLs, holds only whole numbers, and is as large as the range of the ids",
    ),
}
AWKWARD = ("Buckets", "Bitmap")


def price_membership(question: Question) -> Result:
    sample, layouts = question.sample, dict(LAYOUTS)
    if not sample.ids.dense_integers:
        del layouts["Bitmap"]
    if question.ttl:
        layouts = {"KeyPerId": LAYOUTS["KeyPerId"]}
    functions = {name: partial(_stored, question, layout) for name, layout in layouts.items()}
    config, binary = question.config, question.binary
    result = bench(functions, [question.measured], name="membership", item="id", config=config,
                   binary=binary, seed=question.seed)  # fmt: skip
    costs = [(share, float(len(name.encode()))) for share, (name, _) in sample.weighted()]
    with start(config, binary) as r:
        for run in result.runs:
            layout = layouts[run.layout]
            run.awkward, run.drawback, run.summary = run.layout in AWKWARD, layout.drawback, ""
            if run.layout == "Bitmap":
                run.max_size = int(MOST_BITS / sample.ids.gap)
            elif run.memory:
                allow_for_ids(r, question, run, partial(_fill, question, layout))
                run.memory.error = sampling_error(question, run.memory, costs)
    if question.ttl:
        result.setup["notes"].append("With a TTL, only a key for each id is priced.")
    result.setup["commands"] = {name: _shown(question, each) for name, each in layouts.items()}
    return result


def _command(question: Question, text: str, ids: Stretched, index: int) -> tuple[Any, ...]:
    name, _ = ids.item(index % ids.size)
    bucket = crc32(name.encode()) % -(-ids.size // PER_BUCKET)
    bit = int(index % ids.size * question.sample.ids.gap)
    parts = {"prefix": question.prefix, "id": name, "bucket": bucket, "bit": bit}
    words = [word.format_map(parts) for word in text.split()]
    if question.measured_ttl and words[0] == "SET":
        return *words, "PX", as_ms(question.measured_ttl, "ttl")
    return tuple(words)


def _fill(question: Question, layout: Members, r: Client, ids: Stretched) -> None:
    stream(r, (_command(question, layout.write, ids, index) for index in range(ids.size)))


def _stored(question: Question, layout: Members, r: Client, n: int) -> dict[str, Operation]:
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


def _shown(question: Question, layout: Members) -> str:
    buckets = -(-question.capacity // PER_BUCKET)
    expiry = f" PX {as_ms(question.ttl, 'ttl')}" if question.ttl else ""
    text = f"# write\n{layout.write}{expiry}\n# read\n{layout.read}\n# delete\n{layout.delete}"
    bucket, bit = f"<crc32(id) % {buckets}>", "<id - the lowest id>"
    return text.format(prefix=question.prefix, id="<id>", bucket=bucket, bit=bit)
