import linecache
import re
from contextlib import suppress
from itertools import islice
from random import Random

import keylab
from keylab.job import Call
from keylab.jobs import activity, directory, records, reminders, sets, timers
from keylab.lua import Script
from tests.support import EVERY_LAYOUT, each_of, skip_if_unsupported

# How redis-py's methods spell the commands that they are not named after.
SPELLINGS = {
    "del": r"\.delete\(",
    "incrby": r"\.incr\(",
    "scan": r"\.scan_iter\(",
    "sscan": r"\.sscan_iter\(",
    "hscan": r"\.hscan_iter\(",
    "watch": r"\.transaction\(",
    "multi": r"\.pipeline\((transaction=True)?\)",
    "exec": r"\.pipeline\((transaction=True)?\)|\.multi\(",
    "eval": r"\.lua\n",
    "evalsha": r"\.lua\n",
}
NOT_THE_LAYOUTS = {"config", "hello", "client", "unwatch"}  # this test's, and redis-py's own


def names(code):
    return [part.name for part in keylab.source(code).parts]


@each_of([*EVERY_LAYOUT, (records.Records(), records.OneHash)])
def test_every_command_that_a_layout_sends_is_in_its_source(r, job, layout):
    skip_if_unsupported(r, layout)
    subject = job.build(layout, r)
    r.config_resetstat()
    for call in islice(job.random_calls(Random(0)), 150):
        # Plain calls, since the timers jobs add commands of their own to some.
        if call.method == "run_pending":
            subject.run_pending(lambda name, due: None)
        elif call.method != "two_hours_pass":
            with suppress(*job.errors):
                Call(call.method, *call.args).on(subject)
    stats = r.info("commandstats")
    sent = {name.removeprefix("cmdstat_").partition("|")[0] for name in stats} - NOT_THE_LAYOUTS
    shown = repr(keylab.source(layout))
    assert len(sent) >= 3
    for command in sent:
        as_code = rf"""\.{command}\(|['"]{command.upper()}['"]|{SPELLINGS.get(command, "$^")}"""
        assert re.search(as_code, shown), command
    if layout is not records.HashPerRecord:  # its `put` sends what its `bulk` yields
        assert not re.search(r"\bbulk\b|by_shard", shown)


def test_the_idea_comes_first_and_plumbing_is_folded():
    assert names(sets.SinterCard)[:3] == ["SinterCard.py", "equal.py", "equal.lua"]
    assert names(reminders.SortedSet)[:2] == ["SortedSet.py", "claim.lua"]
    unfolded, folded = keylab.source(reminders.PlainKeys)._repr_html_().split("<details>")
    assert "move_keys.lua" in unfolded and "<span style=" in unfolded
    assert "Pool.py" in folded and "Pool.py" not in unfolded


def test_an_included_script_is_shown_once():
    assert repr(keylab.source(reminders.Buckets)).count("local function expect(") == 1


def test_a_users_script_is_shown_with_what_it_includes(tmp_path):
    (tmp_path / "mine.lua").write_text("-- include ping.lua\nreturn ping()\n")
    (tmp_path / "ping.lua").write_text("local function ping() return redis.call('PING') end\n")
    assert "'PING'" in repr(keylab.source(Script(str(tmp_path / "layout.py"), "mine.lua")))


def test_an_overridden_method_is_shown_only_if_super_reaches_it():
    assert "self.r.keys(" not in repr(keylab.source(activity.FoundByScan))
    assert "read_all.lua" not in names(directory.SortGet)
    assert repr(keylab.source(timers.ShadowKeysWithSweep)).count("def flush(") == 2


def test_instances_functions_scripts_and_made_classes(r):
    assert keylab.source(sets.Digest(r)) == keylab.source(sets.Digest)
    assert names(sets.equal)[:2] == ["equal.py", "equal.lua"]
    assert names(directory.pitfalls.UNPACK_ALL) == ["unpack_all.lua"]
    shown = repr(keylab.source(activity.FoundByScan.with_count(7)))
    assert "count = 7" in shown and "count = 1000" not in shown


CELL = """
BUMP = "return redis.call('INCR', KEYS[1])"

def bump(r, key):
    return r.eval(BUMP, 1, key)

def only_for_loading(user):
    return "SET", user, 1

class Votes(keylab.Layout):
    def vote(self, user):
        return bump(self.r, "<b>" + user)

    def command(self, user):
        return only_for_loading(user)

    def bulk(self, users, size):
        return map(self.command, users)
"""


def test_code_from_a_notebook(monkeypatch):
    # As IPython keeps a cell: in linecache, under a name that is no file's.
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CELL.splitlines(True), "<cell>"))
    cell = {"keylab": keylab, "__name__": "notebook"}
    exec(compile(CELL, "<cell>", "exec"), cell)
    assert names(cell["Votes"]) == ["Votes.py", "bump.py", "BUMP.lua"]
    assert names(cell["bump"]) == ["bump.py", "BUMP.lua"]
    shown = keylab.source(cell["Votes"])
    assert "def command" not in repr(shown)
    assert "&lt;b&gt;" in shown._repr_html_()
