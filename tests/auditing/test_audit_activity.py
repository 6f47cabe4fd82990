"""What keeps a server busy: its statistics, and its slow log by command and family."""

import re
from ast import literal_eval
from contextlib import closing
from dataclasses import replace

import pytest

import keylab
from keylab.auditing.activity import levers
from keylab.auditing.activity.records import NOT_LOGGED, Activity, SlowRow
from keylab.auditing.sources.live import slow_log
from keylab.auditing.sources.live.server import Live
from keylab.lab.layouts.loading import stream
from keylab.layout import batched
from keylab.servers.processes import find_binary
from tests.auditing.test_audit_sources import READER
from tests.keyspaces import first_paragraph
from tests.notebooks import numbered, run_again
from tests.support import ROOT, dump_of

EVERY_CALL = {"slowlog-log-slower-than": 0, "slowlog-max-len": 10_000}
SCRIPT = "return #redis.call('ZRANGE', KEYS[1], 0, -1) -- hush"
LARGE = 20_000


def forget(r):
    r.config_resetstat()
    r.slowlog_reset()


def section(found):
    [text] = [part for part in found.summary.split("\n\n") if part.startswith("What keeps it busy")]
    return " ".join(text.split())


def calls_of(found):
    return {(row.command, row.pattern): row.calls for row in found.slow.itertuples()}


def as_reader(r, *more):
    r.execute_command("ACL", "SETUSER", "reader", "reset", *READER, *more)
    return r.connect(username="reader", password="s3cret")


@pytest.fixture(scope="module")
def shop():
    """A server whose clients have made each slow kind of call, and its statistics at that time."""
    with keylab.server(EVERY_CALL) as r:
        stream(r, (("SADD", f"zebra:{n}", "a", "b") for n in range(300)))
        stream(r, (("ZADD", f"ranks:{n}", 1, "a") for n in range(300)))
        stream(r, (("SET", f"user:{n}", "hush") for n in range(300)))
        for members in batched(range(LARGE)):
            r.sadd("zebra:7", *members)
            r.zadd("ranks:7", dict.fromkeys(members, 1))
        forget(r)
        for _ in range(4):
            r.keys("hush:*")
        r.smembers("zebra:7")
        r.pipeline().smembers("zebra:7").get("user:1").execute()
        r.eval(SCRIPT, 1, "ranks:7", "hush")
        r.sdiffstore("user:1", "zebra:7", "zebra:8")
        r.delete("user:1")
        r.set("user:2", b"hush\xff\x00" * 100)
        r.mget(f"user:{n}" for n in range(100))
        r.get(b"hush\xff" * 100)
        r.memory_usage("zebra:1")
        statistics = r.info("commandstats")
        yield r, keylab.audit(r), statistics


def test_each_slow_command_is_named_with_its_family_and_its_lever(shop):
    _, found, _ = shop
    rows = found.slow.set_index(["command", "pattern"])
    for command, pattern, calls, word, notebook in [
        ("KEYS", "", 4, "SCAN", "05"),
        ("SMEMBERS", "zebra:<n>", 2, "SSCAN", "03"),
        ("EVAL", "ranks:<n>", 1, "bounded piece", "08"),
        ("ZRANGE", "ranks:<n>", 1, "LIMIT", "03"),
        ("SDIFFSTORE", "zebra:<n>", 1, "whole sets", "03"),
        ("DEL", "user:<n>", 1, "UNLINK", "05"),
    ]:
        row = rows.loc[command, pattern]
        assert row.calls == calls and word in row.action and f"notebook {notebook}" in row.action
        assert row.total_ms / calls - 0.001 <= row.worst_ms <= row.total_ms
    assert rows.loc["SMEMBERS", "zebra:<n>"].largest_members == LARGE + 2
    assert list(found.slow)[:6] == ["command", "pattern", "calls", "total_ms", "worst_ms", "action"]
    assert found.slow.total_ms.is_monotonic_decreasing


def test_one_huge_key_that_the_sample_misses_still_gives_its_members(r):
    stream(r, (("SADD", f"zebra:{n}", 1) for n in range(200)))
    stream(r, (("SADD", "zebra:7", *members) for members in batched(range(50_000))))
    for source in (r, dump_of(r)):
        assert keylab.audit(source).families.largest_members.tolist() == [50_000]


def test_binary_and_cut_off_arguments_and_subcommands_are_no_error(shop):
    assert calls_of(shop[1]).items() >= {
        ("SET", "user:<n>"): 1,
        ("MGET", "user:<n>"): 1,
        ("GET", "(other keys)"): 1,
        ("MEMORY USAGE", "zebra:<n>"): 1,
    }.items()  # fmt: skip


def test_the_commands_agree_with_the_statistics_and_nothing_counts_twice(shop):
    _, found, statistics = shop
    table = found.commands.set_index("command")
    for name in ("keys", "smembers", "zrange", "eval", "exec"):
        row, truth = table.loc[name.upper()], statistics[f"cmdstat_{name}"]
        assert (row.calls, row.inclusive_seconds) == (truth["calls"], truth["usec"] / 1e6)
    plain = table.drop(["EVAL", "EXEC"])
    whole = max(plain.seconds.sum(), *table.inclusive_seconds[["EVAL", "EXEC"]])
    assert plain.seconds.equals(plain.inclusive_seconds)
    assert table.seconds.sum() == pytest.approx(whole)
    assert table.share["KEYS"] == pytest.approx(table.seconds["KEYS"] / whole)
    assert table.share.sum() < 1.000_001 and table.inclusive_seconds.is_monotonic_decreasing


def test_a_script_that_only_computes_is_not_blamed_on_other_commands(new_server):
    new_server.eval("for i = 1, 6e7 do end", 0)
    found = keylab.audit(new_server)
    assert found.commands.command[0] == "EVAL" and found.commands.share[0] > 0.5
    assert re.search(r"slow log shows stalls of up to ≈.* from EVAL", first_paragraph(found))


@pytest.mark.parametrize("wrapper", ["EVAL", "EXEC"])
def test_a_long_run_of_cheap_commands_in_one_call_is_named_and_needs_no_pipeline(wrapper):
    with keylab.server() as r:
        if wrapper == "EVAL":
            r.eval("for i = 1, 5e4 do redis.call('INCR', 'n') end", 0)
        else:
            transaction = r.pipeline()
            for _ in range(50_000):
                transaction.incr("n")
            transaction.execute()
        true_seconds = r.info("commandstats")[f"cmdstat_{wrapper.lower()}"]["usec"] / 1e6
        text = section(found := keylab.audit(r))
    assert found.commands.seconds.sum() == pytest.approx(true_seconds, rel=0.1)
    assert found.commands.share.sum() == pytest.approx(1)
    assert re.search(rf"led by {wrapper} \(≈[^)]* in 1 call, including the commands inside\)", text)
    assert "pipeline" not in text


@pytest.mark.parametrize("names", [False, True])
def test_no_argument_is_shown_or_saved_and_families_are_redacted(shop, tmp_path, names):
    _, found, _ = shop
    found.save(tmp_path / "a.json", names)
    for name in ("a.html", "a.md"):
        found.report(tmp_path / name, names)
    for path in tmp_path.iterdir():
        text = re.sub(r"base64,[^\"]*", "", path.read_text())
        assert "hush" not in text and "redis.call" not in text
        assert ("zebra" in text) == names and "SDIFFSTORE" in text
    assert "hush" not in repr(found) + repr(found.activity)
    loaded = keylab.load(tmp_path / "a.json")
    assert loaded.commands.equals(found.commands)
    assert loaded.slow.equals(found.slow) == names
    assert set(loaded.slow.pattern) - {"", "(other keys)"} <= set(loaded.families.pattern)


@pytest.mark.parametrize("options", [{"protocol": 2}, {"protocol": 3, "decode_responses": True}])
def test_no_audits_own_entries_are_counted_and_nothing_is_reset(options):
    with keylab.server(EVERY_CALL) as r:
        r.mset({f"user:{n}": n for n in range(50)})
        as_reader(r, "+slowlog|get")
        client = r.connect(username="reader", password="s3cret", **options)
        forget(r)
        r.keys()
        first, second = keylab.audit(client), keylab.audit(client)
    assert calls_of(first) == calls_of(second) == {("KEYS", ""): 1}
    assert "threshold could not be read" in section(second)
    assert "earlier audit" in section(second) and "earlier audit" not in section(first)


def test_a_renamed_commands_secret_name_stays_secret(tmp_path):
    program = tmp_path / "redis-server"
    program.write_text(f'#!/bin/sh\nexec "{find_binary()}" "$@" --rename-command KEYS hush\n')
    program.chmod(0o700)
    with keylab.server(EVERY_CALL, program) as r:
        r.execute_command("hush", "*")
        assert ("KEYS", "") in calls_of(keylab.audit(r))
        blind = keylab.audit(as_reader(r, "+slowlog|get", "-command"))
    assert (slow_log.UNKNOWN, "") in calls_of(blind) and "HUSH" not in repr(blind.activity).upper()


def test_a_reader_without_slowlog_gets_one_line_and_the_rest_of_the_audit(shop):
    r, whole, _ = shop
    found = keylab.audit(as_reader(r))
    assert "It refused SLOWLOG GET" in section(found) and "proves little" not in section(found)
    assert found.slow.empty and list(found.slow) == list(whole.slow)
    assert "KEYS" in set(found.commands.command)
    assert found.families["keys"].sum() == whole.families["keys"].sum()


def test_a_dump_says_what_it_lacks(r):
    r.set("user:1", 1)
    found = keylab.audit(dump_of(r))
    assert found.commands.empty and list(found.commands) == [
        "command",
        "calls",
        "seconds",
        "share",
        "inclusive_seconds",
    ]
    assert found.slow.empty and sum("busy or slow" in note for note in found.notes) == 1


def test_a_log_that_is_switched_off_is_not_taken_for_a_quiet_one():
    with keylab.server({"slowlog-log-slower-than": -1}) as r:
        found = keylab.audit(r)
    assert "switched off" in section(found) and "stall" not in first_paragraph(found)
    assert "pipeline" not in section(found)


def test_a_long_log_is_read_in_part_and_named_as_memory():
    with keylab.server(EVERY_CALL | {"slowlog-max-len": 40_000}) as r:
        before = r.info()["used_memory"]
        stream(r, (("GET", f"user:{n}") for n in range(40_000)))
        used = r.info()["used_memory"] - before
        found = keylab.audit(as_reader(r, "+slowlog|get", "+slowlog|len"))
        guessing = keylab.audit(as_reader(r, "+slowlog|get"))
    assert "Only the newest 10,000 of its 40,000 entries were read" in section(found)
    assert found.setup.not_data["the slow log"] == pytest.approx(used, rel=0.15)
    assert "not keys, but the slow log" in first_paragraph(found) and not found.gap
    assert "Only the newest 10,000 of its entries were read" in section(guessing)
    assert "unread part of the slow log: allow +slowlog|len" in first_paragraph(guessing)


@pytest.mark.parametrize("length", [slow_log.FIRST_ENTRIES, slow_log.MOST_ENTRIES])
def test_a_full_log_that_is_just_as_long_as_the_limit_is_read_whole(length):
    with keylab.server(EVERY_CALL | {"slowlog-max-len": length}) as r:
        stream(r, (("GET", "k") for _ in range(length)))
        activity = keylab.audit(as_reader(r, "+slowlog|get")).activity
    assert activity.entries == activity.entries_read == length


def test_fewer_long_entries_are_read():
    with keylab.server(EVERY_CALL) as r:
        stream(r, (("EXISTS", *["x" * 200] * 40) for _ in range(1_500)))
        assert keylab.audit(r).activity.entries_read == slow_log.FIRST_ENTRIES


def test_a_clusters_nodes_are_added_up_before_the_search_for_them_fills_a_log():
    with keylab.cluster(2, {"slowlog-log-slower-than": 0}) as cluster:
        for n in range(40):
            cluster.sadd(f"zebra:{n}", 1)
            cluster.smembers(f"zebra:{n}")
        assert all(node.dbsize() for node in cluster.connect_to_nodes())
        found = keylab.audit(cluster.url)
    assert calls_of(found)["SMEMBERS", "zebra:<n>"] == 40
    calls = found.commands.set_index("command").calls
    assert calls["SMEMBERS"] == 40 and "EXISTS" not in calls


def with_activity(found, slow=()):
    return replace(found, activity=Activity([], 0, 100, list(slow), 0, 10, 60, 0, 0))


def slow_row(command, pattern, calls, ms):
    return SlowRow(command, pattern, calls, calls * ms, ms, "", 120, None, None)


@pytest.mark.parametrize(
    ("rows", "sentence"),
    [
        ([], None),
        ([slow_row("GET", "user:<n>", 1, 12)], None),  # as on any busy machine
        ([slow_row("GET", "user:<n>", 9_000, 0.1)], None),
        ([slow_row("KEYS", "", 1, 900)], "up to ≈900 ms, from KEYS. The last was ≈2 minutes ago."),
        (
            [slow_row("KEYS", "", 60, 20), slow_row("SMEMBERS", "zebra:<n>", 2, 46)],
            "up to ≈46 ms, from KEYS and SMEMBERS on zebra:<n>.",
        ),
    ],
)
def test_the_first_paragraph_tells_of_stalls_and_of_nothing_less(shop, rows, sentence):
    paragraph = first_paragraph(with_activity(shop[1], slow=rows))
    assert sentence in paragraph if sentence else "slow log" not in paragraph


def test_a_quick_call_needs_no_lever(shop):
    quick = shop[1].slow.query("worst_ms < 1 and command in ('GET', 'SET', 'MGET')")
    assert set(quick.action) == {""}


@pytest.mark.parametrize(
    ("command", "size", "members", "may_be_gone"),
    [
        ("SMEMBERS", 10**7, 200_000, False),
        ("SMEMBERS", 91, 1, True),
        ("SMEMBERS", None, None, True),
        ("GET", 5 * 10**7, None, False),
        ("EVAL", 91, 1, False),
    ],
)
def test_a_key_too_small_to_explain_the_call_may_be_gone(shop, command, size, members, may_be_gone):
    row = replace(slow_row(command, "cart:<n>", 1, 50), largest_bytes=size, largest_members=members)
    assert ("may be gone" in section(with_activity(shop[1], [row]))) == may_be_gone


def test_a_call_is_explained_only_by_a_family_of_its_type_that_holds_its_key():
    with keylab.server(EVERY_CALL) as r:
        other = r.connect(db=5)
        for client, size in ((r, 20), (other, 900)):
            client.hset(f"user:{size}", mapping=dict.fromkeys(range(size), 1))
            client.rpush(f"feed:{size}", *range(size))
        other.sadd("user:20", *map("m{}".format, range(2_000)))
        forget(r)
        r.hgetall("user:20"), other.smembers("user:20"), r.delete("feed:20")
        members = keylab.audit(r).slow.set_index("command").largest_members.fillna(0)
    assert members.to_dict() == {"HGETALL": 20, "SMEMBERS": 2_000, "DEL": 0}


def test_the_rows_that_are_not_shown_are_counted(shop, tmp_path):
    found = with_activity(shop[1], [slow_row("DEL", f"cart{n}", 1, 20) for n in range(7)])
    found.report(tmp_path / "a.md", names=True)
    assert section(found).count("DEL on") == 5 and "Not shown: 2 more rows" in section(found)
    assert (tmp_path / "a.md").read_text().count("- DEL on") == 7


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("SCAN", "index"),
        ("LREM", "walks the list"),
        ("GET", "large string"),
        ("SAVE", "BGSAVE"),
        ("ZRANGEBYSCORE", "ZSCAN"),
        ("SORT", "A sorted set keeps the order"),
        ("ZREMRANGEBYSCORE", 'complexity as "O(log(N)+M) with N being'),
        ("XINFO STREAM", 'complexity as "O(1)"'),
        ("JSON.GET", "does not give its complexity"),
    ],
)
def test_a_command_has_a_lever_or_the_servers_word_on_its_cost(complexities, command, words):
    assert words in levers.lever(command, complexities)


@pytest.fixture(scope="module")
def complexities():
    with keylab.server() as r:
        r.zremrangebyscore("k", 0, 1), r.xadd("s", {"a": 1}), r.xinfo_stream("s")
        with closing(Live(as_reader(r))) as source:
            return source.facts.complexities


def test_each_notebook_that_a_lever_names_exists():
    source = "".join(path.read_text() for path in ROOT.glob("lib/keylab/auditing/activity/*.py"))
    names = set(re.findall(r"\(notebook ([\w-]+)", source))
    assert len(names) == 3 and all((ROOT / f"notebooks/{name}.ipynb").exists() for name in names)


@pytest.mark.parametrize("as_the_reader", [False, True])
def test_a_full_log_is_said_to_be_full_and_the_statistics_stand_in_for_a_lost_call(as_the_reader):
    with keylab.server({"slowlog-log-slower-than": 0, "slowlog-max-len": 200}) as r:
        client = as_reader(r, "+slowlog|get") if as_the_reader else r
        r.eval("for i = 1, 1e7 do end", 0)
        true_ms = r.info("commandstats")["cmdstat_eval"]["usec"] / 1_000
        for n in range(250):
            r.set(n, n)
        first, second = keylab.audit(client), keylab.audit(client)
    assert "It is full" in section(first) and "It is full" in section(second)
    assert second.activity.entries_of_audits > 150 and "are an audit's own" in section(second)
    lost = first.slow.set_index(["command", "pattern"]).loc["EVAL", NOT_LOGGED]
    assert lost.worst_ms == true_ms and "the longest at least" in section(first)
    assert re.search(r"was full.* at least .*\(EVAL", first.plot_slow().finding)


def test_a_trial_finds_one_slow_call_among_a_million():
    trial = next(cell.source for cell in numbered(16).cells if cell.source.startswith("TRIAL ="))
    with keylab.server(literal_eval(trial.splitlines()[0].removeprefix("TRIAL = "))) as r:
        r.eval("for i = 1, 1e5 do redis.call('SADD', 'board', 'm' .. i) end", 0)
        forget(r)
        r.sunionstore("copy", "board")
        r.unlink("copy")
        for _ in range(1_000):  # Each call inside a script is logged as any other, and is quicker.
            r.eval("for i = 1, 1000 do redis.call('PING') end", 0)
        true_ms = r.info("commandstats")["cmdstat_sunionstore"]["usec"] / 1_000
        found = keylab.audit(r)
    assert found.commands.calls.sum() > 1_000_000 and not found.activity.misses_calls
    assert found.slow.set_index(["command", "pattern"]).worst_ms["SUNIONSTORE", "board"] == true_ms


def test_the_chart_has_both_logs_on_one_scale(shop):
    before = with_activity(shop[1], slow=[slow_row("KEYS", "", 9, 20), slow_row("DEL", "a", 1, 46)])
    after = with_activity(shop[1], slow=[slow_row("UNLINK", "a", 1, 5)])
    chart = after.plot_slow(before)
    assert chart.finding == (
        "Before, the longest call took 46 ms (DEL on a). "
        "After, the longest call took 5 ms (UNLINK on a)."
    )
    assert [[bar.get_width() for bar in axes.patches] for axes in chart.axes] == [
        [46_000, 20_000], [5_000]
    ]  # fmt: skip
    assert chart.axes[0].get_xlim() == chart.axes[1].get_xlim()
    assert (
        "no call reached the log's threshold of 10 ms" in with_activity(after).plot_slow().finding
    )


def test_the_notebooks_last_cells_run_alone_and_a_wrong_source_gets_one_line(shop, tmp_path):
    r, notebook = shop[0], numbered(16)
    on_a_url, _, on_a_dump = notebook.cells[-3:]
    sources = [
        (on_a_url, r.url),
        (on_a_dump, str(dump_of(r))),
        (on_a_url, "redis://:hush@"),
        (on_a_dump, "absent.rdb"),
    ]
    notebook.cells = [
        type(cell)(cell, id=f"cell-{n}", source=cell.source.replace("= None", f"= {source!r}"))
        for n, (cell, source) in enumerate(sources)
    ]
    text = run_again(notebook, tmp_path)
    assert "What keeps it busy" in text and text.count("<Chart") == 2 and "hush" not in text
    for wrong in notebook.cells[2:]:
        assert [output.text.count("\n") for output in wrong.outputs] == [1]
