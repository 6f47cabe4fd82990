"""The audit from end to end: count the keys, price them, find what can go, and try changes."""

import gc
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import redis

from keylab import units
from keylab.arguments import as_ms
from keylab.auditing.census import Census
from keylab.auditing.cleanups import cleanups, open_questions
from keylab.auditing.dump_files import is_a_dump
from keylab.auditing.dumps import Dumps
from keylab.auditing.examination import Examination
from keylab.auditing.findings import Audit, from_saved
from keylab.auditing.growth import refuse_a_newer, taken_at, with_growth
from keylab.auditing.inquiry import BACKLOG, Inquiry
from keylab.auditing.keys import Source
from keylab.auditing.live import Live
from keylab.auditing.nodes import from_url
from keylab.auditing.patterns import Patterns, from_user
from keylab.auditing.pricing import Pricer
from keylab.auditing.records import AuditSetup
from keylab.auditing.savings import Adviser
from keylab.auditing.settings import relevant
from keylab.errors import FormatError
from keylab.lab.machine import origin
from keylab.lab.progress import progress_bar
from keylab.results import files
from keylab.servers.processes import Binary, find_binary
from keylab.servers.single import server

File = str | os.PathLike[str]

LEAST_BYTES, LEAST_OF_ALL = 20_000, 0.005  # that a cleanup or a change must save, to be listed


def audit(
    source: File | Sequence[File] | redis.Redis | redis.RedisCluster,
    *,
    keep: timedelta = timedelta(days=7),
    since: File | Sequence[File] | Audit | None = None,
    config: Mapping[str, Any] | None = None,
    patterns: Iterable[str] = (),
    rate: int | str | None = None,
    binary: Binary = None,
) -> Audit:
    """Find what fills a Redis, what need not be there, and what each cure frees. It only reads.

    Args:
        source: a dump's path (it may be gzipped), a list of the shards' dumps, a URL or a client.
        keep: how old is old. In a dump, now is when it was written.
        since: an earlier dump or audit, saved or not, to count each family's growth from.
        config: the source's redis.conf settings, where it cannot tell them.
        patterns: families of your own, tried in order before those that keylab finds. `*` stands
            for anything; `<n>`, `<hex>`, `<uuid>`, `<date>`, `<ip>` and `<email>` for what they
            say; `<32 chars>` for a token; `<text>` for anything without one of `:/|{}`; and
            `<bytes>` for a name that is not text.
        rate: the most commands to send a second, over all nodes. A key takes about four.
        binary: the server program to measure on. That of the source's release is best.
    """
    seconds = as_ms(keep, "keep", least=1_000) / 1_000
    given, own, program = relevant(config or {}), from_user(patterns), find_binary(binary)
    per_second = None if rate is None else units.parse_count(rate)
    with ExitStack() as stack:
        pricer = Pricer(stack.enter_context(server(binary=program)), program)
        pricer.configure(given)  # a bad value is refused before the long part
        opened = stack.enter_context(closing(_open(source, per_second, seconds, program)))
        if ignored := len(config or {}) - len(given):
            opened.facts.notes.append(f"{ignored} of the given settings don't bear on an audit.")
        if since is None:
            return _audit(opened, Patterns(own), given, seconds, pricer)
        earlier = _earlier(since, program, stack)
        then = taken_at(earlier) if isinstance(earlier, Audit) else earlier.facts.now
        refuse_a_newer(then, opened.facts.now)
        found = _audit(opened, Patterns(own), given, seconds, pricer)
        if not isinstance(earlier, Audit):  # by today's patterns and settings, so that they compare
            earlier = _audit(
                earlier, found.patterns, opened.facts.settings | given, seconds, pricer
            )
        return with_growth(found, earlier)


def _audit(
    source: Source, patterns: Patterns, given: dict[str, str], keep: float, pricer: Pricer
) -> Audit:
    facts, census = source.facts, Census(source, patterns, keep)
    with closing(progress_bar(100)) as bar, _no_collecting():
        census.take(_stage(bar, "counting keys", 55))
        if facts.clustered and facts.has_release_of(pricer.version):
            facts.not_data["the tables of each slot"] = pricer.slot_tables(census)
        examined = Examination(source, census, pricer, given)
        examined.take(_stage(bar, "pricing a sample", 20))
        sizes, setup = examined.sizes, _setup(source, pricer, examined, keep)
        least = max(LEAST_BYTES, LEAST_OF_ALL * sum(size.bytes for size in sizes.values()))

        inquiry = Inquiry(source, census.patterns, sizes, keep)
        cleanup_rows = cleanups(inquiry, least)
        freed: Counter[tuple[str, int, str]] = Counter()
        for row in cleanup_rows:
            freed[row.pattern, row.db, row.type] += row.bytes_freed

        # Figures that exceed the source's own total are those of some other server.
        matching = [each for each in sizes if sizes[each].matches and examined.gap() >= 0]
        left = {
            each: sizes[each].bytes - freed[each.id]
            for each in matching
            if each.items and inquiry.remarks.get(each) != BACKLOG
        }
        adviser = Adviser(source, pricer, sizes, left, least)
        advice = adviser.advise(_stage(bar, "trying changes", 24))
    source.confirm()
    rows = [
        examined.row(
            family, freed[family.id] + advice.saved.get(family, 0), inquiry.remarks.get(family, "")
        )
        for family in examined.families
    ]
    return Audit(
        setup,
        census.patterns,
        sorted(rows, key=lambda row: -(row.bytes or 0)),
        examined.largest_keys(),
        cleanup_rows,
        advice.savings,
        advice.config,
        advice.config_saving,
        advice.total_saving,
        [*open_questions(inquiry), *facts.notes],
    )


def _open(source: Any, rate: int | None, keep: float, program: str) -> Source:
    if isinstance(source, redis.Redis | redis.RedisCluster):
        return Live(source, rate, keep)
    texts = _texts(source, "audit takes a dump's path, a URL or a redis-py client")
    # A mistyped URL is taken for one too, since an error about a file would quote its password.
    urls = [text for text in texts if not os.path.exists(text) and ("@" in text or ":/" in text)]  # noqa: PTH110
    if urls and len(texts) > 1:
        raise ValueError("name one URL, from which a cluster's other nodes are found, or dumps")
    return Live(from_url(urls[0]), rate, keep) if urls else Dumps(list(map(Path, texts)), program)


def _earlier(since: Any, program: str, stack: ExitStack) -> Audit | Source:
    if isinstance(since, Audit):
        return since
    texts = _texts(since, "since takes the path of a dump or of a saved audit")
    if not all(map(os.path.isfile, texts)):
        raise ValueError("since names no file: give it an earlier dump or a saved audit")
    if is_a_dump(Path(texts[0])):
        return stack.enter_context(closing(Dumps(list(map(Path, texts)), program)))
    try:
        return from_saved(files.read(texts[0])[1])
    except (ValueError, LookupError, TypeError):
        raise FormatError(
            f"{texts[0]} is no dump, and no audit that this keylab can open"
        ) from None


def _texts(paths: Any, expected: str) -> list[str]:
    listed = paths if isinstance(paths, list | tuple) else [paths]
    if not listed or not all(isinstance(each, str | os.PathLike) for each in listed):
        raise TypeError(f"{expected}, not {type(paths)}")
    return list(map(os.fspath, listed))


def _setup(source: Source, pricer: Pricer, examined: Examination, keep: float) -> AuditSetup:
    facts, here = source.facts, origin({})
    allocator = pricer.server.info("memory")["mem_allocator"]
    if facts.allocator and facts.allocator.split("-")[0] != allocator.split("-")[0]:
        facts.notes.append(
            f"The source allocates with {facts.allocator}, and ours with {allocator}."
        )
    return AuditSetup(
        source=facts.kind,
        source_version=facts.version,
        nodes=facts.nodes,
        used_memory=facts.used_memory,
        not_data=facts.not_data,
        settings=dict(sorted(pricer.settings.items())),
        assumed=sorted(examined.assumed),
        measured_on=pricer.version,
        cpu=here["cpu"],
        date=here["date"],
        keylab=here["keylab"],
        taken=facts.now,
        keep=keep,
        unread=facts.unread,
        has_idle_times=not facts.no_idle_times,
        health=facts.health,
    )


def _stage(bar: Any, name: str, percent: int) -> Callable[[float], object]:
    """What to tell the share of the stage that has just been done."""
    bar.set_description(name)
    return lambda share: bar.update(percent * share)


@contextmanager
def _no_collecting() -> Iterator[None]:
    """Millions of small records with no cycles among them would keep the collector busy."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
