import linecache
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from random import Random

import keylab
from keylab.job import Call
from keylab.jobs import activity, directory, reminders, sets, timers
from keylab.lua import SHARED, Script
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


@each_of(EVERY_LAYOUT)
def test_every_command_that_a_layout_sends_is_in_its_source_or_what_it_shares(r, job, layout):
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
    shared = [base for base in layout.__mro__ if base.__module__.startswith("keylab")]
    shown = repr(keylab.source(layout, *shared, *SHARED.glob("*.lua")))
    assert len(sent) >= 3
    for command in sent:
        as_code = rf"""\.{command}\(|['"]{command.upper()}['"]|{SPELLINGS.get(command, "$^")}"""
        assert re.search(as_code, shown), command
    assert "def bulk" not in shown


def test_the_idea_comes_first_and_what_is_shared_is_left_out():
    assert names(reminders.PlainKeys) == ["PlainKeys.py", "move_keys.lua"]
    assert names(reminders.SortedSet) == ["SortedSet.py", "claim.lua", "IndexedPool.py"]
    assert names(timers.recommended.CLAIM) == ["claim_tick.lua", "tasks.lua"]
    assert names(sets.FetchBoth.equal) == names(sets.SdiffBothWays.equal) == ["equal.py"]
    assert {"equal.py", "equal.lua"} < set(names(sets.SinterCard))


def test_a_layout_comes_with_its_parents():
    assert names(activity.FoundByScan) == ["FoundByScan.py", "FoundByKeys.py"]


def test_each_part_is_shown_once():
    both = keylab.source(reminders.Buckets, reminders.recommended.PLACE, SHARED / "expect.lua")
    for helper in ("reindex", "bucket_of", "expect"):
        assert repr(both).count(f"local function {helper}(") == 1


def test_a_users_script_is_shown_with_what_it_includes(tmp_path):
    (tmp_path / "mine.lua").write_text("-- include ping.lua\nreturn ping()\n")
    (tmp_path / "ping.lua").write_text("local function ping() return redis.call('PING') end\n")
    assert "'PING'" in repr(keylab.source(Script(str(tmp_path / "layout.py"), "mine.lua")))


def test_instances_properties_scripts_and_made_classes(r):
    assert keylab.source(sets.Digest(r)) == keylab.source(sets.Digest)
    assert "@property\n    def users" in repr(keylab.source(reminders.OneHash))
    assert names(directory.pitfalls.ADD) == ["usual_add.lua"]
    assert names(activity.FoundByScan.with_count(7))[:2] == ["ScanCount7.py", "FoundByScan.py"]
    assert names(dataclass(type("Generated", (), {}))) == ["Generated.py"]


CELL = """
def bump(r, key):
    return r.incr(key)

def only_for_loading(user):
    return "SET", user, 1

class Votes(keylab.Layout):
    def vote(self, user):  # only_for_loading is not run here
        return bump(self.r, "<b>" + user)

    def bulk(self, users, size):
        return map(only_for_loading, users)
"""


def test_code_from_a_notebook(monkeypatch):
    # As IPython keeps a cell: in linecache, under a name that is no file's.
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CELL.splitlines(True), "<cell>"))
    cell = {"keylab": keylab, "__name__": "notebook"}
    exec(compile(CELL, "<cell>", "exec"), cell)
    assert names(cell["Votes"]) == ["Votes.py", "bump.py"]
    page = keylab.source(cell["Votes"])._repr_html_()
    assert "&lt;b&gt;" in page and "<span style=" in page
