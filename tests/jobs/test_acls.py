"""Whichever command an ACL denies, a call is whole or changes nothing, and the error names it."""

import re
from datetime import timedelta

import pytest
import redis
import redis.asyncio

import keylab
from keylab.jobs import activity, directory, records, reminders, sets, timers
from keylab.lab.check import check_on
from tests.support import RECOMMENDED, ROOT, TinyBuckets, each_of, snapshot, utc

JANUARY, MARCH, DAY = utc(2026, 1, 1), utc(2026, 3, 1), timedelta(days=1)
USUAL = ["+@read", "+@write", "+@scripting", "+@connection", "+@transaction"]
HANDSHAKE = {"hello", "auth", "client", "config", "info", "acl", "script", "flushall"}


@pytest.fixture(scope="module")
def admin():
    with keylab.server() as server:
        yield server


def user(admin, *rules):
    admin.execute_command("ACL", "SETUSER", "app", "reset", "on", "nopass", *rules)
    return admin.connect(username="app", password="any")


# Each story gives its calls, and a function that reads all that a user can see.
def pool_story(layout, **options):
    def story(r):
        pool = layout(r, **options)
        calls = [lambda name=name: pool.visit(name, JANUARY) for name in "abc"]
        calls += [lambda: sorted(pool.claim_due(MARCH)), lambda: pool.convert("a")]
        calls += [lambda: pool.convert("b"), lambda: pool.due_at("c")]
        return calls, lambda admin: [layout(admin).due_at(name) for name in "abc"]

    return story


def activity_story(r):
    tracker = activity.Indexed(r)
    calls = [
        lambda: tracker.login("a", utc(2020, 1, 1)),
        lambda: tracker.login("b", utc(2020, 1, 2)),
        lambda: tracker.like("b"),
        lambda: tracker.profile("b", utc(2020, 1, 2)),
        lambda: tracker.active(utc(2020, 1, 2)),
        lambda: tracker.forget("b"),
        tracker.sweep,
    ]
    return calls, lambda admin: data(admin, "activity:")


def scheduler_story(r):
    clock, ticks = timers.Scheduler(r), []
    calls = [
        lambda: clock.every("a", DAY, timedelta(0)),
        lambda: ticks.append(clock.claim()),
        lambda: clock.finish(ticks[-1]),
        lambda: clock.cancel("a"),
    ]

    def seen(admin):
        tasks = [len(task.split()) for task in admin.hvals("timers:tasks")]
        return tasks, admin.zcard("timers:due"), admin.ttl("timers:due")

    return calls, seen


def likes_story(r):
    table = timers.LikesTable(":memory:")
    past = timers.WriteBehind(r, table, clock=lambda: utc(2020, 1, 1))
    likes = timers.WriteBehind(r, table)
    calls = [lambda: past.like("a"), lambda: past.like("a"), likes.flush] * 2
    calls.append(lambda: likes.counts("a"))
    return calls, lambda admin: timers.WriteBehind(admin, table).total("a")


def directory_story(r):
    people = directory.Directory(r)
    calls = [lambda job=job: people.add("7", "Ka", "Rive", job) for job in ("nurse", "pilot")]
    calls += [lambda: people.by_job("pilot"), lambda: people.delete("7")]
    return calls, lambda admin: data(admin, "directory:")


def records_story(layout):
    def story(r):
        fields = ("a",) if layout is records.PlainValue else ("a", "b")
        store = layout(r, records.Schema(fields), ttl=None if layout is records.Buckets else DAY)
        calls = [
            lambda: store.write(1, dict.fromkeys(fields, "old")),
            lambda: store.write(1, {"a": "new"}),
            lambda: store.update_field(1, fields[-1], "newer"),
            lambda: list(store.items()),
            lambda: store.delete(1),
        ]
        return calls, lambda admin: data(admin, "record:")

    return story


def sets_story(r):
    functions = (sets.equal, sets.relation, sets.equal_in_steps)
    calls = [lambda key=key: r.sadd(key, *range(100)) for key in "ab"]
    calls += [lambda function=function: function(r, "a", "b") for function in functions]
    return [*calls, lambda: sets.duplicates(r, ["a", "b"])], snapshot


def data(admin, prefix):
    return {
        key: (value, admin.ttl(key) > 0)
        for key, value in snapshot(admin).items()
        if not key.startswith((f"{prefix}format".encode(), f"{prefix}writer:".encode()))
    }


STORIES = {
    "SortedSet": pool_story(reminders.SortedSet),
    "sharded": pool_story(reminders.SortedSet, shards=2),
    "LastSeen": pool_story(reminders.SortedSetWithLastSeen),
    "giving up": pool_story(reminders.SortedSetWithLastSeen, give_up_after=DAY),
    "reminders.Buckets": pool_story(TinyBuckets),
    "Indexed": activity_story,
    "Scheduler": scheduler_story,
    "WriteBehind": likes_story,
    "Directory": directory_story,
    "sets": sets_story,
    **{layout.__name__: records_story(layout) for layout in records.Records.palette},
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_each_command_denied_in_turn(admin, story):
    def start():
        admin.flushall()
        admin.script_flush()
        return story(r)

    def allow(rule):
        admin.execute_command("ACL", "SETUSER", "app", rule)

    r = user(admin, "~*", "+@all")
    calls, seen = start()
    right = [(call(), seen(admin)) for call in calls]
    calls, seen = start()
    admin.config_resetstat()
    for call in calls:
        call()
    used = {name.removeprefix("cmdstat_").split("|")[0] for name in admin.info("commandstats")}
    refusals = 0
    for command in sorted(used - HANDSHAKE):
        calls, seen = start()
        for call, expected in zip(calls, right, strict=True):
            before = seen(admin)
            allow(f"-{command}")
            try:
                answer = call()
            except redis.ResponseError as error:
                assert command in str(error).lower()
                assert seen(admin) == before, command
                refusals += 1
                allow("+@all")
                answer = call()
            allow("+@all")
            assert (answer, seen(admin)) == expected, command
    assert refusals >= len(calls)


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
def test_the_usual_categories_are_enough(admin, story):
    outcomes = []
    for rules in (["+@all"], USUAL):
        admin.flushall()
        calls, seen = story(user(admin, "~*", *rules))
        outcomes.append([(call(), seen(admin)) for call in calls])
    assert outcomes[0] == outcomes[1]


@each_of(RECOMMENDED)
def test_the_line_in_the_docs_works(admin, job, layout):
    line = re.search(r"^ACL SETUSER .*", (ROOT / "docs/layouts.md").read_text(), re.MULTILINE)[0]
    admin.execute_command("ACL", "DELUSER", "app")
    prefix = job.build(layout, admin).prefix
    admin.execute_command(*line.replace("~likes:", f"~{prefix}").split())
    r = admin.connect(username="app", password="a-long-password")
    r.flushall, r.keys = admin.flushall, admin.keys
    admin.execute_command("ACL", "SETUSER", "app", "+keys")  # the check looks for stray keys
    assert check_on(r, job, layout, sequences=2, seed=0).ok


def test_without_time_the_scheduler_still_has_the_servers_clock(admin):
    admin.flushall()
    before = admin.time()[0]
    timers.Scheduler(user(admin, "~*", *USUAL)).every("a", DAY, timedelta(0))
    assert before <= admin.zscore("timers:due", "a") / 1000 <= admin.time()[0] + 1
    assert admin.ttl("timers:due") == -1


def test_without_info_by_job_holds_no_cursor(admin):
    admin.flushall()
    people = directory.Directory(user(admin, "~*", *USUAL))
    for code in range(1_200):
        people.add(f"c{code}", "Ka", "Rive", "nurse")
    admin.config_resetstat()
    assert len(people.by_job("nurse")) == 1_200
    assert "cmdstat_sscan" not in admin.info("commandstats")


def test_the_set_functions_work_for_a_user_who_may_only_read(admin):
    admin.flushall()
    admin.script_flush()
    for key in "ab":
        admin.sadd(key, *(f"m{number}" for number in range(600)))
    r = user(admin, "%R~*", *USUAL)
    assert sets.equal(r, "a", "b") and sets.equal_in_steps(r, "a", "b")
    assert sets.relation(r, "a", "b") == "equal"
    assert sets.duplicates(r, ["a", "b"]) == [["a", "b"]] and sets.unique(r, ["a", "b"]) == ["a"]


@pytest.mark.parametrize(
    "use",
    [
        reminders.SortedSet,
        lambda r: records.JsonString(r, records.Schema(("a",))),
        lambda r: sets.equal(r, "a", "b"),
        lambda r: sets.relation(r, "a", "b"),
        lambda r: sets.equal_in_steps(r, "a", "b"),
        lambda r: sets.duplicates(r, ["a", "b"]),
        lambda r: sets.unique(r, ["a", "b"]),
    ],
)
def test_an_async_client_is_refused(admin, use):
    with pytest.raises(TypeError, match="synchronous client"):
        use(redis.asyncio.Redis(unix_socket_path=admin.process.socket_path))


def test_every_query_works_for_a_user_who_may_only_read(admin, monkeypatch):
    monkeypatch.setattr("keylab.jobs.activity.recommended.ACTIVE_PAGE", 1)
    admin.flushall()
    table = timers.LikesTable(":memory:")
    directory.Directory(admin).add("7", "Ka", "Rive", "nurse")
    activity.Indexed(admin).login("7", JANUARY)
    timers.WriteBehind(admin, table).like("7")
    r = user(admin, "%R~*", *USUAL)
    assert directory.Directory(r).by_job("nurse", ["last_name"]) == [{"last_name": "Rive"}]
    assert activity.Indexed(r).active(JANUARY) == ["7"]
    assert timers.WriteBehind(r, table).total("7") == 1
