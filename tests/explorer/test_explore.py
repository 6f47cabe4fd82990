"""The explorer, on cases whose schedules can be counted by hand."""

import asyncio
import pickle
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
import redis.asyncio.retry
import redis.retry
from redis.backoff import NoBackoff

import keylab
from tests.both_kinds import both_kinds, is_plain, plain
from tests.racing import get_then_set, nothing, noting, sending, steps, total_is

pytestmark = both_kinds()


def pipelined(transaction):
    return sending(lambda r: r.pipeline(transaction=transaction).incr("n").incr("n").execute())


async def by_hand_multi(r):
    for command in (["MULTI"], ["INCR", "n"], ["INCR", "n"], ["EXEC"]):
        await r.execute_command(*command)


@pytest.mark.parametrize(
    ("clients", "faults", "schedules"),
    [
        ([steps(2), steps(2)], {}, 6),  # 4! / (2! 2!)
        ([steps(2)] * 3, {}, 90),  # 6! / (2! 2! 2!)
        ([steps(1), steps(3)], {}, 4),
        ([pipelined(False)] * 2, {}, 6),  # a step for each command
        ([pipelined(True)] * 2, {}, 2),  # a step for the transaction
        ([by_hand_multi] * 2, {}, 2),
        ([steps(3)], {"crashes": 1}, 7),  # no crash, or one before or after each step
        ([steps(1)] * 2, {"crashes": 1}, 8),  # 2 orders, and for each client 1 before and 2 after
        (
            [steps(1)] * 2,
            {"crashes": 2},
            13,
        ),  # 2 orders × 2 × 2, 2 × 2 with one dead first, 1 with both
        ([steps(2)], {"resends": 1}, 3),
        ([steps(1)], {"resends": 2}, 3),
        ([steps(1)] * 2, {"resends": 1}, 8),  # 2, and 3 orders for each client's repeat
    ],
)
def test_counts(explore, clients, faults, schedules):
    found = explore(nothing, clients, nothing, **faults)
    assert (found.ok, found.schedules) == (True, schedules)


def test_the_lost_update_is_told_drawn_and_replayed(explore):
    found = explore(nothing, [get_then_set] * 2, total_is(2))
    assert (found.ok, found.failures, found.schedules) == (False, 4, 6)
    assert repr(found).splitlines() == [
        "4 of 6 schedules fail (a count, not a probability). The shortest found:",
        "  1. get_then_set 1  GET n  → nil",
        "  2. get_then_set 2  GET n  → nil   ◀ fatal",
        "  3. get_then_set 2  SET n 1  → OK",
        "  4. get_then_set 1  SET n 1  → OK",
        "     Broken: n is b'1'",
    ]
    assert repr(found.counterexample.replay()) == repr(found.counterexample)
    (axes,) = found.plot().axes
    assert [text.get_position()[0] for text in axes.texts] == [0, 1, 1, 0]
    assert ["fatal" in text.get_text() for text in axes.texts] == [False, True, False, False]


async def with_watch(r):
    async def attempt(pipeline):
        value = int(await pipeline.get("n") or 0)
        pipeline.multi()
        pipeline.set("n", value + 1)

    await r.transaction(plain(attempt) if is_plain(r) else attempt, "n")


async def with_script(r):
    script = "redis.call('SET', KEYS[1], (redis.call('GET', KEYS[1]) or 0) + 1)"
    await r.register_script(script)(["n"])


async def with_script_in_a_pipeline(r):
    pipeline = r.pipeline()
    await r.register_script("return redis.call('INCR', KEYS[1])")(["n"], client=pipeline)
    await pipeline.execute()


@pytest.mark.parametrize("options", [{}, {"protocol": 2, "decode_responses": True}])
@pytest.mark.parametrize("client", [with_watch, with_script, with_script_in_a_pipeline, steps(1)])
def test_correct_code_passes_and_doubles_on_a_resend(explore, client, options, capfd):
    def at_most_two(r, results):
        assert 2 - len(results.crashed) <= int(r.get("n") or 0) <= 2

    assert explore(nothing, [client] * 2, at_most_two, crashes=1, **options).ok
    resent = explore(nothing, [client], total_is(1), resends=1, **options)
    assert "the reply is lost" in repr(resent.counterexample.replay())
    assert capfd.readouterr().err == ""


def test_a_script_is_one_step_also_on_first_use(explore):
    assert explore(nothing, [with_script] * 2, total_is(2)).schedules == 2


def test_a_crash_after_the_step_hides_its_reply_and_runs_no_handler(explore):
    seen = []

    async def client(r):
        try:
            seen.append(await r.incr("n"))
        except Exception:
            seen.append("handled")
        finally:
            await r.set("cleaned", 1)
        return "done"

    def invariant(r, results):
        assert "handled" not in seen
        assert results == ([None] if results.crashed else ["done"])
        assert len(seen) == int(r.get("n") or 0) or r.exists("cleaned"), "it ran unseen"

    found = explore(lambda r: seen.clear(), [client], invariant, crashes=1)
    assert (found.failures, found.counterexample.failure) == (1, "it ran unseen")


def test_a_client_that_raises_is_reported_with_its_schedule(explore):
    async def reader(r):
        return int(await r.get("n"))

    found = explore(nothing, [steps(1), reader], nothing)
    assert found.counterexample.failure.startswith("reader raised TypeError")
    assert [step.client for step in found.counterexample.steps] == ["reader"]


def test_tokens_and_timestamps_may_vary(explore):
    async def client(r):
        await r.set(f"lock:{uuid.uuid4()}", time.time())
        await r.set("job", pickle.dumps({"at": time.time()}))

    assert explore(nothing, [client] * 2, nothing).schedules == 6


async def spins(r):
    while True:
        pass


async def counts_for_ever(r):
    while await r.incr("tries"):
        pass


calls = count()


async def counts_its_runs(r):
    await r.set("k", next(calls))
    await r.ping()


async def sometimes_stops_sooner(r):
    for i in range(1 + next(calls) % 2):
        await r.echo(i)


async def silent(r):
    pass


async def blocks(r):
    threading.Event().wait()


async def subscribes(r):
    await r.pubsub().subscribe("x")


async def uses_a_thread(r):
    async def ping():
        await r.ping()

    ThreadPoolExecutor().submit(lambda: asyncio.run(ping())).exception()


@pytest.mark.parametrize(
    ("client", "message"),
    [
        (counts_its_runs, r"sent `SET k \d+`, .* `SET k \d+`"),
        (sometimes_stops_sooner, "differently on replay"),
        (silent, "silent sent no command"),
        (spins, "spins blocks or loops"),
        (blocks, "blocks or loops"),
        (counts_for_ever, "counts_for_ever seems to loop for ever"),
        (subscribes, "listens for messages"),
        (uses_a_thread, "another thread"),
    ],
)
def test_what_cannot_be_explored_is_a_clear_error(explore, client, message):
    with pytest.raises(keylab.ExploreError, match=message):
        explore(nothing, [client, steps(2)], nothing, patience=0.5 if "blocks" in message else 10)


def test_it_runs_and_gives_up_outside_the_main_thread(explore):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(explore, nothing, [steps(1)] * 2, total_is(2)).result().ok
        error = pool.submit(explore, nothing, [spins], nothing, patience=0.3).exception()
    assert isinstance(error, keylab.ExploreError)


def test_a_bounded_search_is_never_ok(explore):
    found = explore(nothing, [steps(2)] * 2, nothing, max_schedules=5)
    assert (found.ok, found.exhaustive, found.counterexample) == (False, False, None)
    assert "not exhaustive" in repr(found)
    assert explore(nothing, [steps(2)] * 2, nothing, max_schedules=6).ok


def test_an_object_made_in_setup_is_explored_as_each_clients_own(explore):
    shared = {}

    async def client(_):
        await get_then_set(shared["r"])

    async def setup(r):
        shared["r"] = r

    found = explore(setup, [client] * 2, total_is(2))
    assert (found.failures, found.schedules) == (4, 6)


def test_a_counterexample_that_depends_on_key_order_replays(explore):
    async def client(r):
        await r.get((await r.keys())[0])

    found = explore(lambda r: r.mset({"a": 1, "b": 1}), [client], total_is(1))
    assert all(found.counterexample.replay() for _ in range(5))


@pytest.mark.parametrize(
    "retry", [None, redis.retry.Retry(NoBackoff(), 0), redis.asyncio.retry.Retry(NoBackoff(), 0)]
)
def test_a_client_that_does_not_resend_sees_the_timeout(explore, retry):
    found = explore(nothing, [steps(1)], total_is(1), resends=1, retry=retry)
    assert found.counterexample.failure == "client raised TimeoutError: Timeout reading from socket"


def three_of_each(r):
    r.sadd("set", *"abc")
    r.hset("hash", mapping=dict.fromkeys("abc", 1))
    r.zadd("zset", dict.fromkeys("abc", 1))


@pytest.mark.parametrize(
    ("pick", "picks"),
    [
        (lambda r: r.spop("set"), {"a", "b", "c"}),
        (lambda r: r.srandmember("set"), {"a", "b", "c"}),
        (lambda r: r.hrandfield("hash"), {"a", "b", "c"}),
        (lambda r: r.zrandmember("zset"), {"a", "b", "c"}),
        (lambda r: r.randomkey(), {"set", "hash", "zset"}),
        (lambda r: r.spop("missing"), {None}),
        (lambda r: r.spop("set", 2), {"ab", "ac", "ba", "bc", "ca", "cb"}),
        (lambda r: r.hrandfield("hash", 1), {"a", "b", "c"}),
        (lambda r: r.zrandmember("zset", 9), {"abc"}),
        (lambda r: r.spop("missing", 2), {""}),
    ],
)
def test_every_random_pick_is_tried(explore, pick, picks):
    seen = set()
    joined = noting(seen, lambda picked: picked if picked is None else "".join(picked))
    found = explore(three_of_each, [sending(pick)], joined, decode_responses=True, db=2)
    assert (found.ok, found.schedules, found.notes, seen) == (True, len(picks), (), picks)


def test_spop_takes_its_member_and_a_crash_loses_it(explore):
    async def worker(r):
        await r.sadd("done", await r.spop("set"))

    def none_lost(r, results):
        assert r.scard("set") == 3 - r.scard("done"), "lost"

    found = explore(three_of_each, [worker] * 2, none_lost)
    assert (found.ok, found.schedules) == (True, 6 * 3 * 2)  # the orders, and each pair of picks
    lost = explore(three_of_each, [worker], none_lost, crashes=1).counterexample
    assert "SPOP set  → a, but crashes" in repr(lost.replay())
    wrong = explore(three_of_each, [sending(lambda r: r.spop("hash"))], nothing)
    assert "WRONGTYPE" in wrong.counterexample.failure


def test_a_worker_may_poll_with_spop(explore):
    async def worker(r):
        while not await r.spop("set"):
            pass

    clients = [worker, sending(lambda r: r.sadd("set", 1, 2))]
    found = explore(nothing, clients, lambda r, results: r.scard("set") == 1, max_tries=9)
    assert found.ok
    assert "at random" not in repr(found)


def test_a_client_may_close_its_pool_without_harm_to_another(explore):
    async def closes(r):
        await r.ping()
        await r.connection_pool.disconnect()

    async def adds(r):
        await r.incr("n")

    assert explore(nothing, [with_watch, closes, adds], total_is(2)).ok


@pytest.mark.parametrize(
    "pick",
    [
        lambda r: r.pipeline().spop("many").execute(),
        lambda r: r.eval("return redis.call('SPOP', 'many')", 0),
    ],
)
def test_a_pick_that_is_left_to_the_server_is_named(explore, pick):
    def setup(r):
        r.sadd("many", *range(1000))

    async def worker(r):
        await r.set("mine", str(await pick(r)))

    with pytest.raises(keylab.ExploreError, match=r"^SPOP picked at random"):
        explore(setup, [worker, steps(3)], nothing)
    assert "SPOP picked at random" in repr(explore(setup, [sending(pick)], nothing))
