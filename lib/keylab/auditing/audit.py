"""The audit from end to end."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import redis

from keylab import units
from keylab.arguments import as_list, as_ms
from keylab.auditing.activity.tally import activity
from keylab.auditing.cleanups.causes import cleanups
from keylab.auditing.cleanups.finished_jobs import survey_jobs
from keylab.auditing.families.census import Census
from keylab.auditing.families.patterns import Patterns, from_user
from keylab.auditing.memory.accounting import Account, account_for
from keylab.auditing.memory.growth import with_growth
from keylab.auditing.memory.rebuilding import Rebuilder, Settings, checked
from keylab.auditing.memory.rows import family_rows, largest_keys
from keylab.auditing.questions.asking import questions
from keylab.auditing.records import AuditSetup, FamilyRow, Note
from keylab.auditing.report.result import Audit, from_saved
from keylab.auditing.sources.dump.files import Dumps
from keylab.auditing.sources.keys import Source
from keylab.auditing.sources.opening import as_texts, open_source
from keylab.auditing.sources.settings import relevant
from keylab.auditing.tuning.savings import Tuner
from keylab.errors import FormatError
from keylab.lab.machine import origin
from keylab.lab.progress import progress_bar
from keylab.results import files
from keylab.servers.dump_files import is_a_dump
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
    """Say what holds a Redis's memory, why it stays, and what would free it. It only reads.

    Of a running server, it also says which commands take its time, and which stalled it.

    Args:
        source: a dump's path (it may be gzipped), a list of the shards' dumps, a URL or a client.
        keep: the age past which a finished job is a cleanup, and from which a question counts what
            trimming would free or what is idle. In a dump, ages count from when it was written.
        since: an earlier dump, saved audit or audit, from which each family's growth is counted.
        config: the source's redis.conf settings, for a dump or a server that refuses CONFIG.
        patterns: families of your own, tried in order before those that keylab finds. `*` stands
            for anything; `<n>` for a number; `<hex>`, `<uuid>`, `<date>`, `<ip>` and `<email>`
            for a value of that form; `<32 chars>` for a token of that length; `<text>` for anything
            without one of `:/|{}`; and `<bytes>` for a name that is not text.
        rate: the most commands to send a second, over all nodes. A key takes about four.
        binary: the server program to measure on. Sizes are most exact on the source's own release.
    """
    seconds = as_ms(keep, "keep", least=1_000) / 1_000
    own, program = Patterns(from_user(patterns)), find_binary(binary)
    per_second = None if rate is None else units.parse_count(rate)
    given = checked(relevant(config or {}), program)
    notes = []
    if ignored := len(config or {}) - len(given):
        notes.append(Note(f"{ignored} of the given settings don't bear on an audit."))
    with ExitStack() as stack:
        opened = stack.enter_context(closing(open_source(source, per_second, seconds, program)))
        earlier = None if since is None else _earlier(since, program, stack)
        then = _taken(earlier) if earlier else None
        if then and int(then) > opened.facts.now:  # a dump has only whole seconds
            raise ValueError("since is newer than the source: name the older of the two as since")
        account = _measure(opened, own, given, seconds, program, stack)
        rows, today = family_rows(account), account.census.patterns
        if earlier:
            # A dump is priced by today's patterns and settings, so that the two compare.
            before = (
                earlier.family_rows
                if isinstance(earlier, Audit)
                else family_rows(
                    _measure(earlier, today, opened.facts.settings | given, seconds, program, stack)
                )
            )
            rows, on_growth = with_growth(rows, before, today)
            notes += on_growth
        return _findings(account, _setup(account, then, source), rows, notes)


def _measure(
    source: Source, patterns: Patterns, given: Settings, keep: float, program: str, stack: ExitStack
) -> Account:
    """Count and price the source's keys, on a private server that lasts as long as `stack`."""
    census = Census(source, patterns, keep)
    with closing(progress_bar(1)) as bar:
        census.take(lambda share: bar.update(share - bar.n))
    rebuilder = Rebuilder(stack.enter_context(server(binary=program)), program, census)
    try:
        return account_for(source, census, rebuilder, given)
    except redis.ResponseError:
        if source.facts.unchecked:
            raise FormatError("the dump is damaged: it has a value that no server takes") from None
        raise


def _findings(
    account: Account, setup: AuditSetup, rows: list[FamilyRow], notes: list[Note]
) -> Audit:
    least = max(LEAST_BYTES, LEAST_OF_ALL * account.total)
    jobs = survey_jobs(account)
    cleanup_rows = cleanups(account, jobs, least)
    freed = Counter({row[:3]: row.bytes_freed for row in cleanup_rows})
    left = {family: size.bytes - freed[family.id] for family, size in account.sizes.items()}
    question_rows = questions(account, rows, left, jobs)
    tuning = Tuner(account, left, least).savings()
    account.source.confirm()
    if account.no_idle_times and rows:
        notes = [*notes, Note(f"Idle times are not known: {account.no_idle_times}.")]
    after = {family.id[:]: round(left[family] - tuning.saved.get(family, 0)) for family in left}
    return Audit(
        setup,
        account.census.patterns,
        [row._replace(bytes_after=after.get(row[:3])) for row in rows],
        largest_keys(account),
        cleanup_rows,
        question_rows,
        tuning.savings,
        tuning.config,
        tuning.config_saving,
        round(sum(tuning.saved.values())),
        [*notes, *account.source.facts.notes],
        activity(account, rows),
    )


def _earlier(since: Any, program: str, stack: ExitStack) -> Audit | Source:
    if isinstance(since, Audit):
        return since
    texts = as_texts(since, "since takes the path of a dump or of a saved audit")
    if not all(map(os.path.isfile, texts)):
        raise ValueError("since names no file: give it an earlier dump or a saved audit")
    if is_a_dump(Path(texts[0])):
        return stack.enter_context(closing(Dumps(list(map(Path, texts)), program)))
    try:
        return from_saved(files.read(texts[0])[1])
    except (ValueError, LookupError, TypeError):
        raise FormatError(
            f"{texts[0]} is neither a dump nor an audit that this keylab can open"
        ) from None


def _taken(earlier: Audit | Source) -> float:
    if not isinstance(earlier, Audit):
        return earlier.facts.now
    day = datetime.fromisoformat(earlier.setup.date).replace(tzinfo=UTC)
    return earlier.setup.taken or day.timestamp()  # an audit of format 1 has only its date


def _setup(account: Account, since: float | None, source: Any) -> AuditSetup:
    facts, here = account.source.facts, origin({})
    return AuditSetup(
        source=facts.kind,
        source_version=facts.version,
        nodes=facts.nodes,
        used_memory=facts.used_memory,
        not_data=account.not_data,
        settings=account.settings,
        assumed=account.assumed,
        measured_on=account.rebuilder.version,
        cpu=here["cpu"],
        date=here["date"],
        keylab=here["keylab"],
        taken=facts.now,
        keep=account.census.keep,
        since=since,
        has_idle_times=not account.no_idle_times,
        health=facts.health,
        fullest=facts.fullest,
        blind_spots=facts.blind_spots,
        has_questions=True,
        has_current_advice=True,
        # A report is passed on, so it names neither a folder nor an address.
        source_name=", ".join(dict.fromkeys(Path(each).name for each in as_list(source)))
        if facts.kind == "dump"
        else facts.run_id and f"run_id {facts.run_id[:8]}",
    )
