"""The headline, and the facts that the owner of each large family is given to judge it by."""

import re
from datetime import timedelta

import pytest

import keylab
from keylab import units
from keylab.lab.layouts.loading import stream
from tests import healthy, incidents, queues
from tests.keyspaces import DAY, LRU, accounts, ago, first_paragraph, freed_by, leave_idle, ms_ago
from tests.support import dump_of

VERDICTS = re.compile("waste|need not|unneeded|can safely|nothing worth|main cause", re.IGNORECASE)


@pytest.fixture
def r():
    with keylab.server(LRU) as server:
        yield server


def both(r, **options):
    return keylab.audit(dump_of(r), **options), keylab.audit(r, **options)


def question(found, pattern):
    return found.questions.set_index("pattern").loc[pattern]


def name(function):
    return function.__name__


@pytest.mark.parametrize("fill", incidents.QUESTIONS, ids=name)
def test_the_guilty_family_is_in_the_headline_and_its_row_has_the_lever(r, fill):
    accounts(r)
    incident = fill(r)
    audits = both(r)
    freed = incident.pull and freed_by(r, incident.pull)
    for found in audits:
        row = question(found, incident.guilty)
        assert incident.guilty.split(" with ")[0] in first_paragraph(found) and found.cleanups.empty
        assert incident.lever in row.action and "?" in row.action
        assert (
            row.bytes_freed == pytest.approx(freed, rel=0.15) if freed else not row.bytes_freed > 0
        )


@pytest.mark.parametrize(
    "write", [queues.real_bullmq, queues.real_rq, queues.real_celery, queues.real_huey], ids=name
)
def test_a_librarys_advice_is_given_however_young_its_keys_are(r, write):
    accounts(r)
    queue = write(r, days=0)
    for found in both(r):
        assert queue.family in first_paragraph(found) and found.cleanups.empty
        assert queue.setting in question(found, queue.family).action
        assert not re.search("TRIM|ZREM|HDEL", question(found, queue.family).action)


@pytest.mark.parametrize("fill", healthy.HEALTHY, ids=name)
def test_healthy_data_is_asked_about_and_never_called_waste(r, fill):
    fill(r)
    for found in both(r):
        assert found.cleanups.empty and found.cleanup_saving == 0
        assert not VERDICTS.search(repr(found))
        asked = {name for row in found.question_rows for name in row.families or [row.pattern]}
        assert asked >= set(found.families.query("share >= 0.05").pattern)
        assert found.questions.bytes.min() >= 0.05 * found.total_bytes
        assert found.questions.bytes.is_monotonic_decreasing
        assert found.questions.action.str.contains("?", regex=False).all()


def days_in(text):
    return [float(days) for days in re.findall(r"≈([\d.]+) days", text)]


@pytest.mark.parametrize(
    ("fill", "oldest", "trim"),
    [
        (healthy.followers, 900, lambda key: ("ZREMRANGEBYSCORE", key, 0, ago(7))),
        (healthy.ledgers, 700, lambda key: ("XTRIM", key, "MINID", ms_ago(7))),
    ],
    ids=["sorted sets", "streams"],
)
def test_the_ages_and_what_trimming_would_free_are_true(r, fill, oldest, trim):
    fill(r)
    rows = [found.questions.iloc[0] for found in both(r)]
    freed = freed_by(r, lambda: stream(r, list(map(trim, r.keys()))))
    for row in rows:
        assert row.action.startswith("Is this a log, or the data itself?")
        assert days_in(row.evidence) == pytest.approx([oldest / 2, oldest], rel=0.05)
        assert row.bytes_freed == pytest.approx(freed, rel=0.15)
        assert f"would free ≈{units.memory(row.bytes_freed)}" in row.action


def test_scores_that_are_no_ages_are_given_none(r):
    healthy.scores_that_are_no_ages(r)
    for found in both(r):
        assert len(found.questions) == 5 and found.questions.bytes_freed.isna().all()
        assert not found.questions.evidence.str.contains("past times").any()


def test_ttls_and_idle_times_are_stated_as_they_are(r):
    healthy.bans_and_notes(r)
    for found in both(r):
        evidence = question(found, "ban:ip:<ip>").evidence
        assert "in 500 keys, has no TTL" in evidence and "≈12 hours to go" in evidence
        assert "in 500 keys, has been idle for over 7 days" in evidence
        assert "misses EXISTS" in evidence and "replica" in evidence
    assert "been idle" not in keylab.audit(r, keep=timedelta(days=90)).questions.evidence.sum()


def test_a_few_large_keys_without_a_ttl_are_stated_by_their_bytes(r):
    stream(r, (("SET", f"page:{n}", "x" * 99, "EX", 600) for n in range(1_000)))
    stream(r, (("SET", f"page:{n}", bytes(200_000)) for n in range(10)))
    for found in both(r):
        assert re.search(r"≈9\d% of it, in 10 keys, has no TTL", first_paragraph(found))


def test_members_without_a_key_are_counted(r):
    healthy.leaderboard(r)
    for found in both(r):
        assert "online:<uuid>, and ≈98% of them name no key" in found.questions.evidence[0]


def test_trimming_stops_at_what_a_group_still_needs(r):
    ids = [f"{ms_ago(30) + n}-{n}" for n in range(4_000)]
    stream(r, (("XADD", "log", each, "text", "x" * 200) for each in ids))
    r.xgroup_create("log", "slow", ids[2_999])
    r.xreadgroup("slow", "one", {"log": ">"}, count=10)
    rows = [found.questions.iloc[0] for found in both(r)]
    freed = freed_by(r, lambda: r.xtrim("log", minid=ids[3_000], approximate=False))
    for row in rows:
        assert row.bytes_freed == pytest.approx(freed, rel=0.05)
        assert "given ≈10 entries" in row.evidence and "read ≈990 entries" in row.evidence


@pytest.mark.parametrize(("slowest", "share"), [(4_000, "100%"), (1_000, "25%")])
def test_what_every_group_has_acknowledged_is_priced_however_young(r, slowest, share):
    stream(r, (("XADD", "tasks", "*", "data", "x" * 200) for _ in range(4_000)))
    for group, handled in (("mail", 4_000), ("billing", slowest)):
        r.xgroup_create("tasks", group, 0)
        [(_, entries)] = r.connect(protocol=2).xreadgroup(
            group, "one", {"tasks": ">"}, handled + 10
        )
        r.xack("tasks", group, *(each for each, _ in entries[:handled]))
    rows = [found.questions.iloc[0] for found in both(r)]
    freed = freed_by(r, lambda: r.xtrim("tasks", 4_000 - slowest, approximate=False))
    for row in rows:
        assert f"has read and acknowledged ≈{share} of its entries" in row.evidence
        assert row.action.startswith("Can the acknowledged entries go")
        assert row.bytes_freed == pytest.approx(freed, rel=0.05)


def test_a_stream_that_no_group_has_handled_is_not_called_acknowledged(r):
    healthy.streams_in_work(r)
    healthy.ledgers(r, 30)
    incidents.never_acknowledged(r, 20_000)
    r.xtrim("orders", 19_980, approximate=False)
    for found in both(r):
        assert "read and acknowledged" not in found.questions.evidence.sum()


def test_an_audit_does_not_spoil_the_next(r):
    for fill in (incidents.lost_ttls, incidents.long_history, healthy.followers):
        fill(r)
    idle = [*r.keys("seen:*"), *r.keys("followers:*0")]
    leave_idle(r, idle)
    first, second = keylab.audit(r), keylab.audit(r)
    assert min(r.object("idletime", key) for key in idle) >= 30 * DAY
    facts = [
        re.sub(r"≈[\d.]+ (day|hour)s", "", each.questions.evidence.sum())
        for each in (first, second)
    ]
    assert facts[0] == facts[1] and facts[0].count("has been idle") == 3
    evidence = question(first, "seen:<n>").evidence
    assert ("past times" in evidence) != ("≈100% of it was not read" in evidence)


@pytest.mark.parametrize("policy", ["allkeys-lfu", "allkeys-lrm", "volatile-lrm"])
def test_idle_times_are_no_evidence_where_they_do_not_show_reads(r, policy):
    incidents.lost_ttls(r, 400)
    for found in both(r, config={"maxmemory-policy": policy}):
        assert "idle" not in found.questions.evidence[0]
        assert any("LFU or LRM" in note for note in found.notes)


def test_the_headline_says_that_writes_are_refused(r):
    incidents.young_leak(r)
    assert "chiefly of sess:<uuid>" in first_paragraph(keylab.audit(r))
    r.config_set("maxmemory", limit := r.info("memory")["used_memory"] * 8 // 10)
    with pytest.raises(Exception, match="maxmemory"):
        r.set("more", 1)
    live = first_paragraph(keylab.audit(r))
    from_a_dump = first_paragraph(keylab.audit(dump_of(r), config=LRU | {"maxmemory": limit}))
    for headline in (live, from_a_dump):
        assert "It is refusing writes" in headline
        assert "≈100% of the keys' memory, and none of it expires" in headline
    assert "It has evicted" in live and "since it started: 1." in live
