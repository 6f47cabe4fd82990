"""keylab in a test suite that freezes time. Each program needs a Python of its own."""

import subprocess
import sys

import pytest

START = """
import sys, time
from datetime import UTC, datetime
import keylab, time_machine
from freezegun import freeze_time

def stamp(r):
    began = datetime.now(UTC)
    time.sleep(86_400)
    r.set("k", began.year, exat=int(time.time()) + 60)
    assert (datetime.now(UTC) - began).days == 1

def explore():
    assert keylab.explore(lambda r: None, [stamp], lambda r, _: 50 < r.ttl("k") <= 60 and r.get("k") == b"2020").ok

def window(r, n):
    r.set("deadline", 1, exat=int(time.time()) + 600)
    def hit(i):
        now = datetime.now(UTC).timestamp()
        r.pipeline().zadd(i, {now: now}).zremrangebyscore(i, 0, now - 86_400).execute()
    return hit

def bench():
    result = keylab.bench([window], [20], rounds=1)
    assert result.setup["date"] > "2025" and result.value("window", metric="ttl_share") > 0
    assert result.value("window") > 1 and result.survives("window", "race", "growth")
"""  # noqa: E501
STILL_FREEZES = """
assert datetime.now().year > 2025 and time.time() > 1.7e9
with freeze_time("2001-02-03"):
    assert (datetime.now().year, time.time(), time.time()) == (2001, 981158400, 981158400)
"""


@pytest.mark.parametrize(
    "program",
    [
        'with freeze_time("2020-05-01"): assert "pandas" not in sys.modules',
        'with freeze_time("2020-05-01"): explore(); bench(); assert time.time() == 1588291200',
        'keylab.bench, keylab.explore\nwith freeze_time("2020-05-01"): bench(); explore()',
        "with time_machine.travel(1588291200, tick=False): explore(); bench()",
    ],
)
def test_keylab_works_under_a_freeze_and_spoils_no_later_one(program):
    command = [sys.executable, "-c", START + program + STILL_FREEZES]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")
