from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pandas as pd
import pytest
import redis

import keylab
from keylab.experiments import reminders as experiments
from keylab.jobs import reminders
from keylab.jobs.reminders import pitfalls
from keylab.lab.layouts.loading import load
from tests.support import ROOT, TinyBuckets, snapshot, utc

JANUARY, FEBRUARY, MARCH = (utc(2026, month, 1) for month in (1, 2, 3))
INDEXED = [reminders.SortedSet, reminders.Buckets, reminders.SortedSetWithLastSeen]


@pytest.fixture(params=[*reminders.Reminders.layouts, reminders.SortedSetWithLastSeen])
def pool(request, r):
    return request.param(r)


def test_a_visit_is_due_a_calendar_month_later(pool):
    pool.visit(42, JANUARY)
    assert pool.claim_due(FEBRUARY - timedelta(seconds=1)) == []
    assert pool.claim_due(FEBRUARY) == ["42"]
    assert pool.due_at("42") == MARCH
    pool.visit(42, utc(2026, 1, 31, 9))
    assert pool.due_at(42) == utc(2026, 2, 28, 9)
    pool.convert(42)
    assert pool.due_at(42) is None


def test_the_month_is_counted_in_utc(pool):
    pool.visit("a", datetime(2026, 3, 1, 1, 0, 0, 999, timezone(timedelta(hours=3))))
    assert pool.due_at("a") == utc(2026, 3, 28, 22)


def test_any_duration_is_a_cooldown(pool, r):
    hourly = type(pool)(r, "hourly:", cooldown=timedelta(hours=1))
    hourly.visit("a", JANUARY)
    assert hourly.due_at("a") == utc(2026, 1, 1, 1)
    assert pool.due_at("a") is None


def test_a_limit_above_one_step_is_honoured(pool, r):
    load(r, pool, reminders.Reminders().workload(2_500, 0))
    first, rest = pool.claim_due(MARCH, 2_100), pool.claim_due(MARCH, 10**9)
    assert (len(first), len(rest), len({*first, *rest})) == (2_100, 400, 2_500)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda pool: pool.visit("b", datetime(2026, 1, 1)), "naive"),
        (lambda pool: pool.claim_due(datetime(2026, 3, 1)), "naive"),
        (lambda pool: pool.claim_due("2026-03-01"), "aware datetime"),
        (lambda pool: pool.claim_due(MARCH, 0), "at least 1"),
        (lambda pool: pool.claim_due(MARCH, -1), "at least 1"),
        (lambda pool: pool.claim_due(MARCH, 1.5), "whole number"),
        (lambda pool: pool.claim_due(MARCH, True), "whole number"),
        (lambda pool: pool.visit(None, JANUARY), "str or an int"),
        (lambda pool: pool.convert(1.0), "str or an int"),
        (lambda pool: type(pool)(pool.r, cooldown=timedelta(0)), "positive"),
        (lambda pool: type(pool)(pool.r, cooldown=timedelta(seconds=1.5)), "whole seconds"),
        (lambda pool: type(pool)(pool.r, cooldown=30), "timedelta"),
    ],
)
def test_bad_input_changes_nothing(pool, r, call, message):
    pool.visit("a", JANUARY)
    before = snapshot(r)
    with pytest.raises((TypeError, ValueError), match=message):
        call(pool)
    assert snapshot(r) == before


@pytest.mark.parametrize("layout", INDEXED)
def test_a_wrong_typed_key_is_named_and_nothing_changes(r, layout):
    pool = layout(r)
    pool.visit("a", JANUARY)
    calls = [lambda p: p.visit("a", MARCH), lambda p: p.convert("a"), lambda p: p.claim_due(MARCH)]
    for key in list(snapshot(r)):
        saved = r.dump(key)
        r.delete(key)
        r.rpush(key, "someone else's")
        before = snapshot(r)
        for call in calls[: 2 if key.endswith(b"size") else 3]:  # a claim never reads the size
            with pytest.raises(keylab.WrongType, match=key.decode()):
                call(type(pool)(r))
            assert snapshot(r) == before
        r.restore(key, 0, saved, replace=True)


@pytest.mark.parametrize("layout", INDEXED)
def test_the_longest_overdue_is_claimed_first(r, layout):
    pool = layout(r)
    for number in range(300):
        pool.visit(number, JANUARY + timedelta(minutes=(number * 7 + 1) % 300))
    assert pool.claim_due(MARCH, 1) == ["257"]


def test_buckets_grow_and_shrink_within_the_default_limits(r):
    pool, stale = reminders.Buckets(r), reminders.Buckets(r)
    stale.visit("first", JANUARY)
    for number in range(5_000):
        pool.visit(10**9 + number, JANUARY)
    buckets = r.keys(pool.prefix + "[0-9]*")
    assert len(buckets) == 126
    assert {r.object("encoding", key) for key in buckets} == {b"listpack"}
    assert stale.due_at(10**9 + 77) == FEBRUARY
    for number in range(5_000):
        pool.convert(10**9 + number)
    assert r.keys(pool.prefix + "[0-9]*") == [b"reminder_buckets:0"]
    assert stale.claim_due(MARCH) == ["first"]


@pytest.mark.parametrize("shards", [None, 4])
def test_a_second_bulk_load_is_refused_and_strands_no_one(r, shards):
    pool, first = reminders.Buckets(r, shards=shards), reminders.Reminders().workload(500, 0)
    load(r, pool, first)
    before = snapshot(r)
    with pytest.raises(ValueError, match="bulk needs an empty pool"):
        load(r, pool, reminders.Reminders().workload(50, 1))
    assert snapshot(r) == before


def test_buckets_take_a_third_of_the_memory_of_the_set():
    with keylab.server() as r:
        if "jemalloc" not in r.info("memory")["mem_allocator"]:
            pytest.skip("sizes depend on the allocator")
    layouts = [reminders.SortedSet, reminders.Buckets]
    result = keylab.compare(
        reminders, layouts, [20_000], operations=["due_at"], safety=False, rounds=1
    )
    assert result.value("Buckets", metric="bytes_per_item") < 24
    assert result.best(metric="bytes_per_item") == ["Buckets"]


def test_a_split_meets_a_claim_and_a_crash():
    def setup(r):
        TinyBuckets(r).visit("a", JANUARY)

    def invariant(r, results):
        claimed = [*(results[0] or []), *TinyBuckets(r).claim_due(FEBRUARY)]
        assert claimed == ["a"] or (0 in results.crashed and not claimed)
        assert TinyBuckets(r).due_at("a") == MARCH

    clients = [
        lambda r: TinyBuckets(r).claim_due(FEBRUARY),
        lambda r: TinyBuckets(r).visit("b", MARCH),
    ]
    assert keylab.explore(setup, clients, invariant, crashes=1).ok


def test_users_claimed_before_an_error_are_not_swallowed(r):
    pool = reminders.SortedSet(r)
    load(r, pool, reminders.Reminders().workload(1_500, 0))
    in_shards = pool.in_shards

    def then_break(steps):
        yield from in_shards(steps)
        r.set("reminders:due", "broken")

    pool.in_shards = then_break
    assert len(pool.claim_due(MARCH, 1_500)) == 1_000
    with pytest.raises(keylab.WrongType):
        pool.claim_due(MARCH)


def test_giving_up(r):
    pool = reminders.SortedSetWithLastSeen(r, give_up_after=timedelta(days=70))
    pool.visit("quiet", JANUARY)
    pool.visit("back", JANUARY)
    assert pool.claim_due(FEBRUARY) == pool.claim_due(MARCH) == ["back", "quiet"]
    pool.visit("back", MARCH + timedelta(days=1))
    assert pool.claim_due(utc(2026, 4, 2), limit=1) == ["back"]
    assert pool.due_at("quiet") is None
    assert r.hkeys(pool.prefix + "until") == [b"back"]


def test_a_cached_api_key_outlives_conversion(r):
    pool = reminders.HashPerUser(r)
    pool.cache_api_key("paying", "secret")
    pool.visit("paying", JANUARY)
    pool.convert("paying")
    assert pool.claim_due(MARCH) == []
    assert r.hgetall("bot:user:paying") == {b"api_key": b"secret"}


def test_a_year_of_events_gives_the_models_reminders(pool):
    events = pd.read_csv(ROOT / "data/bot-events.csv", dtype={"user": str}, parse_dates=["time"])[
        :250
    ]
    sent = experiments.replay(pool, events)
    assert len(sent) > 100
    assert sent == experiments.replay(reminders.PoolModel(), events)


def test_pitfall_three_visits_make_three_reminders(r):
    pool = pitfalls.VisitOnlyAdds(r)
    for day in (1, 2, 3):
        pool.visit("42", utc(2026, 1, day))
    assert pool.claim_due(MARCH) == ["42"] * 3


@pytest.mark.parametrize(
    ("converted", "lost", "kept"),
    [("a", {"a", "a:b"}, set()), ("4*", {"4*", "42", "43"}, set()), ("[x]", set(), {"[x]"})],
)
def test_pitfall_converting_by_pattern(r, converted, lost, kept):
    pool, users = pitfalls.ConvertByPattern(r), {"a", "a:b", "4*", "42", "43", "[x]"}
    for user in users:
        pool.visit(user, JANUARY)
    pool.convert(converted)
    assert set(pool.claim_due(MARCH)) == (users - lost) | kept


def test_users_can_convert_at_maxmemory():
    with keylab.server() as r:
        pool = TinyBuckets(r)
        for user in range(10):
            pool.visit(user, JANUARY)
        r.config_set("maxmemory", 1)
        for user in range(10):
            pool.convert(user)
        assert not any(map(pool.due_at, range(10)))


@pytest.mark.parametrize("layout", INDEXED)
def test_a_claim_takes_the_most_overdue_of_all_shards_in_two_round_trips(r, layout):
    pool = layout(r, shards=8)
    for number in range(200):
        pool.visit(number, JANUARY + timedelta(minutes=number))
    assert pool.claim_due(MARCH, 1) == ["0"]
    claim = keylab.trace(r, pool.claim_due, FEBRUARY + timedelta(minutes=40), 40)
    assert sorted(map(int, claim.result)) == list(range(1, 41))
    assert claim.round_trips == 2 or layout is reminders.Buckets  # its index counts buckets
    assert len(set(pool.claim_due(MARCH, 1_000))) == 159


@pytest.mark.parametrize("layout", INDEXED)
def test_a_claim_over_shards_survives_a_rival_and_a_resend(layout):
    def setup(r):
        for user in (1, 4):  # one in each shard
            layout(r, shards=2).visit(user, JANUARY)

    def worker(r):
        return layout(r).claim_due(FEBRUARY, 2)

    def each_once(r, results):
        assert sorted(user for claimed in results for user in claimed) == ["1", "4"]

    assert keylab.explore(setup, [worker], each_once, resends=2).ok
    assert keylab.explore(setup, [worker, worker], each_once, max_schedules=300).failures == 0


def test_a_broken_shard_does_not_swallow_those_claimed_from_the_others(r):
    pool = reminders.SortedSetWithLastSeen(r, shards=2)
    pool.visit(4, JANUARY)
    pool.visit(1, JANUARY + timedelta(hours=1))
    r.set(pool.shard_of("4") + "until", "broken")
    assert pool.claim_due(MARCH) == ["1"]
    with pytest.raises(keylab.WrongType, match="until"):
        pool.claim_due(MARCH)


def test_a_bucket_deleted_by_hand_does_not_stall_claims(r):
    pool = reminders.Buckets(r)
    pool.visit("a", JANUARY)
    r.delete(pool.prefix + "0")
    assert pool.claim_due(MARCH) == [] and not r.exists(pool.prefix + "index")


def test_a_lost_reply_and_a_broken_shard_together_lose_no_claim():
    def setup(r):
        pool = reminders.SortedSetWithLastSeen(r, shards=2)
        pool.visit(4, JANUARY)
        pool.visit(1, JANUARY + timedelta(hours=1))
        r.set(pool.shard_of("4") + "until", "broken")

    def worker(r):
        with suppress(redis.RedisError):
            return reminders.SortedSetWithLastSeen(r).claim_due(MARCH)

    def told_if_claimed(r, results):
        return (reminders.SortedSetWithLastSeen(r).due_at(1) > MARCH) == (results[0] == ["1"])

    assert keylab.explore(setup, [worker], told_if_claimed, resends=1, retry=None).ok


def test_a_stale_view_of_who_is_due_ends_the_claim(r):
    pool, rounds = reminders.SortedSet(r, shards=2), []
    pool.visit(1, JANUARY)
    stale = pool.first_in_shards("due", 1)

    def as_a_lagging_replica_would(*args):
        rounds.append(args)
        assert len(rounds) < 5
        return stale

    pool.first_in_shards = as_a_lagging_replica_would
    assert pool.claim_due(MARCH) == ["1"]


def test_a_trace_hides_noscript_also_in_a_pipeline(r):
    pool = reminders.SortedSet(r, shards=2)
    for user in (1, 4):
        pool.visit(user, JANUARY)
    r.script_flush()
    claim = keylab.trace(r, pool.claim_due, MARCH, 2)
    assert (claim.round_trips, sorted(claim.replies[2:])) == (2, [[b"1"], [b"4"]])
