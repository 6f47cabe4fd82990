import time
from itertools import cycle, repeat

import psutil
import pytest

import keylab
from keylab import Call, Trial
from keylab.jobs import activity, reminders, sets
from keylab.lab.contest import Interrupted
from keylab.lab.layouts.loading import load, stream
from keylab.lab.memory.readings import bytes_of
from keylab.lab.timing import stopwatch as timing
from keylab.lab.timing.stopwatch import Stopwatch
from keylab.servers import copies
from tests.crosschecks import longest_ping, settle_by_reading
from tests.pitfalls import SremThenSadd

QUICK = {"safety": False, "rounds": 3}


@pytest.fixture(scope="module")
def result():
    layouts = [
        reminders.JoinedSet,
        reminders.SortedSet,
        reminders.pitfalls.VisitOnlyAdds,
        SremThenSadd,
    ]
    return keylab.compare(reminders, layouts, ["5k", 300], rounds=7)


def test_the_table_has_a_row_per_layout_size_and_operation(result):
    table = result.table.set_index(["layout", "size", "operation"])
    assert len(table) == 4 * 2 * 4 and table.index.is_unique
    visit = table.loc["SortedSet", 5_000, "visit"]
    sent = b"*4\r\n$4\r\nZADD\r\n$13\r\nreminders:due\r\n$10\r\n1770000000\r\n$10\r\n1234567890\r\n"
    assert (visit.round_trips, visit.commands, visit.wire_bytes) == (1, 1, len(sent + b":0\r\n"))
    assert visit.latency_us_low <= visit.latency_us <= visit.latency_us_high
    assert 0 < visit.server_us == visit.stall_us < visit.latency_us
    scan = table.loc["JoinedSet", 5_000, "claim_due"]
    assert scan.round_trips >= 5 and scan.stall_us < scan.server_us
    assert result.best("visit", "round_trips") == ["SortedSet"]


def test_a_wrong_layout_is_shown_and_not_ranked(result):
    wrong = result.table.query("layout == 'VisitOnlyAdds'")
    assert set(wrong.status) == {"wrong"} and wrong.latency_us.isna().all()
    assert "VisitOnlyAdds (pitfall): wrong" in repr(result)
    assert result.verdict().losers["VisitOnlyAdds"].startswith("is wrong")


def test_safety_stands_beside_the_figures(result):
    safety = result.table.groupby("layout")[["race", "crash", "resend"]].first()
    assert list(safety.loc["SortedSet"]) == [True, True, True]
    assert list(safety.loc["SremThenSadd"]) == [False, False, None]


def test_the_result_says_where_it_came_from(result):
    facts = result.setup["servers"][""]
    assert (
        facts["version"] in result.provenance
        and facts["limits"]["zset-max-listpack-entries"] == 128
    )
    assert (result.setup["seed"], result.setup["keylab"]) == (0, keylab.__version__)


def test_a_layout_that_is_wrong_only_at_size_is_caught():
    class Capped(reminders.SortedSet):
        def take(self, now, due, limit):
            return super().take(now, due, min(limit, 50))

    result = keylab.compare(reminders, [Capped, reminders.SortedSet], [200], **QUICK)
    assert result.table.groupby("layout").status.first().to_dict() == {
        "Capped": "wrong",
        "SortedSet": "ok",
    }


@pytest.mark.parametrize("layout", reminders.Reminders.layouts)
def test_bytes_match_a_fresh_servers_used_memory(layout):
    size = 40_000
    measured = keylab.compare(
        reminders, [layout], [size], operations=["due_at"], safety=False, rounds=1
    )
    with keylab.server() as r:
        before = r.info("memory")["used_memory"] - r.client_info()["tot-mem"]
        commands = r.pipeline(transaction=False)
        for command in layout(r).bulk(reminders.Reminders().workload(size, 0).items(), size):
            commands.execute_command(*command)
        commands.execute()
        settle_by_reading(r)
        r.connection_pool.disconnect()  # its buffers have grown
        real = r.info("memory")["used_memory"] - r.client_info()["tot-mem"] - before
    assert measured.value(layout.__name__, metric="bytes") == pytest.approx(real, rel=0.02)


DEBUG = {"enable-debug-command": "yes"}


def sleeps(client, seconds):
    return client.execute_command("DEBUG", "SLEEP", seconds)


def cost(r, function):
    return Stopwatch(r).time([function])[0]


def test_a_transaction_counts_once_and_stalls_as_one():
    with keylab.server(DEBUG) as r:

        def work():
            sleeps(sleeps(r.pipeline(), 0.03), 0.03).execute()
            r.ping()

        figures = cost(r, work)
    assert 59_000 <= figures["stall_us"] <= figures["server_us"] <= figures["latency_us"]
    assert (figures["round_trips"], figures["commands"]) == (2, 5)


def test_a_pipeline_stalls_a_command_at_a_time():
    with keylab.server(DEBUG) as r:
        figures = cost(r, lambda: [sleeps(r, 0.02) for _ in range(10)])
        assert 19_000 <= figures["stall_us"] < figures["server_us"] - 150_000
        assert longest_ping(r, lambda: sleeps(r, 0.3)) > 50_000


def test_a_stall_past_the_histograms_end_is_measured():
    with keylab.server(DEBUG) as r:
        figures = cost(r, lambda: (r.ping(), sleeps(r.pipeline(), 1.2).execute()))
    assert 1_199_000 <= figures["stall_us"] <= figures["latency_us"]


def test_a_slow_operation_gets_fewer_repeats():
    class Slow(reminders.SortedSet):
        def due_at(self, user):
            time.sleep(0.02 * (len(user) == 10))
            return super().due_at(user)

    result = keylab.compare(
        reminders, [Slow], [100], operations=["due_at"], safety=False, budget=0.05
    )
    assert list(result.table.repeats) == [timing.FEWEST_REPEATS]


def test_a_size_that_will_not_fit_is_refused_before_loading(monkeypatch):
    with pytest.raises(keylab.TooBig, match="would not fit in memory"):
        keylab.compare(reminders, sizes=[1_000, 10**12])
    with pytest.raises(keylab.TooBig, match="would not fit in memory"):
        keylab.compare(sets, sizes=[10**11])
    with pytest.raises(keylab.TooBig, match="maxmemory is"):
        keylab.compare(reminders, sizes=["3M"], config={"maxmemory": "20mb"})
    monkeypatch.setattr(copies, "free_memory", lambda: 20_000_000)
    with pytest.raises(keylab.TooBig, match="20 MB is free"):
        keylab.compare(reminders, sizes=["100k"])


def test_an_interrupt_keeps_finished_sizes_and_leaves_no_server():
    class Impatient(reminders.SortedSet):
        def due_at(self, user):
            if self.r.zcard("reminders:due") == 300:
                raise KeyboardInterrupt
            return super().due_at(user)

    children = set(psutil.Process().children())
    with pytest.raises(Interrupted) as interrupt:
        keylab.compare(reminders, [Impatient], [100, 300], **QUICK)
    assert interrupt.value.result.sizes == [100]
    assert set(psutil.Process().children()) <= children


def test_what_cannot_run_is_left_out_visibly():
    class NeedsMore(activity.Indexed):
        needs = ("NOSUCHCOMMAND",)

    class Small(activity.Indexed):
        max_size = 100

    result = keylab.compare(
        activity, [NeedsMore, Small], [100, 200], operations=["active"], **QUICK
    )
    assert list(result.table.status) == ["left out", "ok", "left out", "left out"]
    assert "needs NOSUCHCOMMAND" in result.plot().get_supxlabel()


def test_two_servers_side_by_side():
    servers = {"default": {}, "raised": {"config": {"zset-max-listpack-entries": 1000}}}
    result = keylab.compare(reminders, [reminders.SortedSet], [1_000], servers=servers, **QUICK)
    assert result.best(metric="bytes_per_item") == ["SortedSet (raised)"]
    assert set(result.table.layout) == {"SortedSet"}
    assert result.setup["servers"]["raised"]["limits"]["zset-max-listpack-entries"] == 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": []}, "sizes is empty"),
        ({"sizes": [0]}, "at least 1"),
        ({"sizes": ["lots"]}, "not a size"),
        ({"layouts": []}, "layouts is empty"),
        ({"layouts": [reminders.Buckets] * 2}, "two layouts are named"),
        ({"operations": ["claim"]}, "no operation 'claim'"),
        ({"servers": {"a": {"port": 1}}}, "any of config, binary"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        keylab.compare(reminders, **options)


def test_a_bulk_loader_is_used_only_where_it_is_named():
    class Copy(reminders.SortedSet):
        bulk = reminders.SortedSet.bulk

        def __repr__(self):
            return "a copy"

    class Audited(reminders.SortedSet):
        def put(self, user, due):
            super().put(user, due)
            self.r.sadd(self.prefix + "ever", "user " + user)

    result = keylab.compare(reminders, [Copy, Audited], [600], operations=["due_at"], **QUICK)
    copy, audited = result.table.bytes
    assert audited > 1.3 * copy
    with keylab.server() as r:
        load(r, Copy(r), reminders.Reminders().workload(600, 0))
        assert r.info("commandstats")["cmdstat_zadd"]["calls"] == 1


class Sketch(keylab.Layout):
    def visit(self, user):
        self.r.pfadd("day", user)

    def count(self):
        return self.r.pfcount("day")


class Visits(keylab.Workload):
    def items(self):
        return range(self.size)

    def add(self, layout, user):
        layout.visit(user)

    def trials(self, operation):
        return repeat(Trial(Call("count"), self.size))


@pytest.mark.parametrize(("allowed", "status"), [(0.05, "ok"), (0.0001, "wrong")])
def test_timed_calls_are_judged_by_the_jobs_own_rule(allowed, status):
    class Uniques(keylab.Job):
        name, operations, layouts, workload = "uniques", ("count",), (Sketch,), Visits
        model = type("Model", (set,), {"visit": set.add, "count": set.__len__})

        def random_calls(self, rng):
            return cycle([Call("visit", 1), Call("count")])

        def expected(self, model, call, answer):
            exact = call.on(model)
            return answer if exact and abs(answer / exact - 1) <= allowed else exact

    assert list(keylab.compare(Uniques(), sizes=[1_500], **QUICK).table.status) == [status]


def test_a_hazard_counts_only_against_the_operations_that_it_touches():
    layouts = [activity.FoundByKeys, activity.Indexed]
    result = keylab.compare(activity, layouts, [200], operations=["active", "like"], rounds=3)
    assert "survive" not in result.verdict({"active": 1}).losers.get("FoundByKeys", "")
    assert "per call, but does not survive a resend" in result.verdict().losers["FoundByKeys"]


def test_a_refused_bulk_command_is_an_error(r):
    with pytest.raises(Exception, match="refused 1 SADD"):
        stream(r, [("SET", "k", 1), ("SADD", "k", 1)])


def test_memory_is_read_only_after_the_last_data_is_freed():
    with keylab.server({"lazyfree-lazy-user-flush": True}) as r:
        stream(r, (("SET", number, "old") for number in range(300_000)))
        assert bytes_of(r, [("SET", "k", "x" * 1_000_000)]) == pytest.approx(1_000_000, rel=0.1)
