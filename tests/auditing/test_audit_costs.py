"""What keeps a server busy without a slow call, and that a quiet server gets no alarm."""

from dataclasses import replace

import pytest

import keylab
from keylab.auditing.activity.costs import costs
from keylab.auditing.activity.records import Cost
from keylab.auditing.activity.tally import _command_rows
from keylab.auditing.sources.commands import Usage
from keylab.auditing.sources.keys import Facts
from keylab.auditing.sources.live.vitals import COUNTERS
from tests.keyspaces import DAY, first_paragraph
from tests.support import wait_until

AN_AUDIT = {"SCAN": (25_000, 12), "MEMORY USAGE": (10**7, 3), "TYPE": (10**7, 3)}


def costs_of(used, uptime=100, **counters):
    """`used` has each command's calls and seconds."""
    used = {name: Usage(*each) for name, each in used.items()}
    counters = dict.fromkeys(COUNTERS, 0) | counters
    counters["total_commands_processed"] = sum(each.calls for each in used.values())
    rows = sorted(_command_rows(used), key=lambda row: -row.inclusive_seconds)
    return list(costs(Facts("server", "", 0, uptime=uptime, counters=counters), rows))


@pytest.mark.parametrize(
    ("used", "uptime", "expected"),
    [
        ({"SCAN": (10**5, 40), "GET": (900, 0.01)}, 100, [("SCAN", "index", True)]),
        ({"SCAN": (10**7, 40)}, 100, [("SCAN", "index", True)]),
        ({"SCAN": (10**5, 40)}, 30 * DAY, [("SCAN", "index", False)]),
        ({"SCAN": (2_000, 0.6)}, 1, [("SCAN", "index", False)]),
        ({"SCAN": (200, 0.06)}, 100, []),
        (AN_AUDIT, 100, []),
        ({"HSCAN": (6_000, 1.1), "COMMAND INFO": (2, 0)}, 9, []),
        (AN_AUDIT | {"SCAN": (10**6, 400)}, 900, [("SCAN", "index", True)]),
        (
            {"LPOS": (10**5, 30), "KEYS": (10**4, 25), "SDIFF": (9_000, 9)},
            100,
            [("LPOS", "list", False), ("KEYS", "SCAN", False)],
        ),
        (
            {"LREM": (10**5, 40), "EVALSHA": (10**5, 42)},
            100,
            [("EVALSHA", "script", True), ("LREM", "list", True)],
        ),
        ({"INCR": (10**7, 9), "EXEC": (90, 12)}, 100, [("EXEC", "transaction", True)]),
        ({"GET": (10**7, 9), "SET": (10**6, 4)}, 100, [("led by GET", "pipeline", True)]),
        ({"ZRANGE": (10**6, 1)}, 100, [("led by ZRANGE", "pipeline", False)]),
        ({"GET": (10**6, 1)}, DAY, []),
        ({"HELLO": (10**5, 0.2), "GET": (10**5, 0.1)}, 100, []),
    ],
    ids=[
        "scans", "short steps", "long ago", "a burst", "a trifle", "an audit's", "its reads",
        "more than those",
        "two share it", "a script", "a transaction", "cheap", "cheap and light", "quiet", "HELLO",
    ],
)  # fmt: skip
def test_a_command_earns_its_lever_by_its_share_of_the_time(used, uptime, expected):
    for cost, (fact, lever, leads) in zip(costs_of(used, uptime), expected, strict=True):
        assert fact in cost.fact and lever in cost.lever and cost.leads == leads


@pytest.mark.parametrize(
    ("counters", "lever"),
    [
        ({"total_connections_received": 5_000}, "connection pool"),
        ({"total_connections_received": 900}, None),
        ({"total_net_output_bytes": 10**10}, "smaller values"),
        ({"total_net_output_bytes": 10**10, "total_net_repl_output_bytes": 10**10}, None),
        ({"pubsub_patterns": 10_000}, "fewer patterns"),
        ({"pubsub_patterns": 20}, None),
        ({"mem_clients_normal": 10**8, "client_recent_max_output_buffer": 10**8}, "omem"),
        ({"mem_clients_normal": 10**8, "client_recent_max_output_buffer": 20_000}, None),
    ],
)
def test_a_cost_outside_commands_has_its_lever(counters, lever):
    found = costs_of({"GET": (9_000, 0.01)}, **counters)
    assert [lever in cost.lever for cost in found] == ([True] if lever else [])


def test_the_costs_outside_commands_are_read_from_a_server(new_server):
    r, listener = new_server, new_server.connect().pubsub()
    for _ in range(600):
        r.connection_pool.disconnect()
        r.incr("pulls")
    listener.psubscribe(*(f"task:{n}:*" for n in range(700)))
    wait_until(lambda: r.info()["pubsub_patterns"] == 700)
    r.publish("task:7:done", bytes(5_000_000))  # which it never reads
    fields = ("mem_clients_normal", "client_recent_max_output_buffer")
    wait_until(lambda: min(map(r.info().get, fields)) > 4_000_000)
    found = keylab.audit(r)
    assert first_paragraph(found).startswith("Clients opened ≈60")
    assert "700 patterns" in found.summary and "omem" in found.summary


def test_time_comes_before_the_questions_only_if_it_is_the_finding(new_server, tmp_path):
    new_server.set("user:1", 1)
    quiet = keylab.audit(new_server)
    cost = Cost("SCAN took it all.", "Keep an index.", leads=True)
    quiet = replace(quiet, activity=replace(quiet.activity, slow=[]))
    busy = replace(quiet, activity=replace(quiet.activity, costs=[cost]))
    assert not quiet.activity.costs and first_paragraph(busy).startswith(cost.fact)
    for found in (quiet, busy):
        found.report(tmp_path / "a.md"), found.report(tmp_path / "a.html")
        for text in (found.summary, *(path.read_text() for path in tmp_path.iterdir())):
            assert (text.index("What keeps it") < text.index("What to look at")) == (found is busy)
            assert text.count("What keeps it") == 1 and (cost.lever in text) == (found is busy)
    busy.save(tmp_path / "a.json")
    assert list(keylab.load(tmp_path / "a.json").activity.costs) == [cost]
