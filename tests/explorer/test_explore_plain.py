"""What only plain clients can do, and plain and asyncio clients together."""

import subprocess
import sys
import threading
import time

import pytest
import redis

import keylab
from tests import racing
from tests.both_kinds import explore_plain, plain, unwrapped


def test_the_plain_kind_runs_on_a_plain_client():
    async def client(r):
        return await r.ping() and isinstance(unwrapped(r), redis.Redis)

    assert explore_plain(racing.nothing, [client], lambda r, results: results[0]).ok


def test_plain_and_asyncio_clients_race_each_other():
    clients = [plain(racing.get_then_set), racing.get_then_set]
    found = keylab.explore(racing.nothing, clients, racing.total_is(2))
    assert (found.failures, found.schedules) == (4, 6)
    clients = [plain(racing.steps(1)), racing.steps(1)]
    found = keylab.explore(racing.nothing, clients, racing.total_is(2), resends=1)
    assert (found.failures, found.schedules) == (6, 8)


unlocked = pytest.mark.skipif(redis.VERSION < (6,), reason="its lock is not reentrant")


@pytest.mark.parametrize(
    "make", [lambda r: r.connect(), pytest.param(lambda r: r.client(), marks=unlocked)]
)
def test_a_race_through_a_plain_client_of_setups_is_found(make):
    made = []
    clients = [lambda r: plain(racing.get_then_set)(made[-1])] * 2
    found = keylab.explore(lambda r: made.append(make(r)), clients, racing.total_is(2))
    assert (found.failures, found.schedules) == (4, 6)


def test_a_sleep_that_was_imported_by_name_takes_no_time(monkeypatch):
    monkeypatch.setattr(racing, "sleep", time.sleep, raising=False)
    assert keylab.explore(racing.nothing, [lambda r: racing.sleep(60) or r.ping()], racing.nothing)


def test_a_thread_is_refused_although_it_hides_its_error():
    def client(r):
        def work():
            with pytest.raises(redis.RedisError):
                r.connect().incr("n")

        r.ping()
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    with pytest.raises(keylab.ExploreError, match="another thread"):
        keylab.explore(racing.nothing, [client], racing.nothing, patience=20)


def test_a_search_runs_under_the_command_line_profiler(tmp_path):
    (program := tmp_path / "locks.py").write_text(
        "import keylab\n"
        "def client(r):\n"
        "    with r.lock('lock'): r.incr('n')\n"
        "def counted(r, results): return r.get('n') == b'2'\n"
        "assert keylab.explore(lambda r: None, [client] * 2, counted, max_tries=9).ok"
    )
    command = [sys.executable, "-m", "cProfile", "-o", tmp_path / "profile", program]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""


def test_a_search_for_the_first_failure_skips_only_the_resends_that_change_nothing():
    def resent(client, invariant, **options):
        return keylab.explore(lambda r: r.set("n", 0), [client], invariant, resends=1, **options)

    def reads(r):
        return r.get("n"), r.get("m")

    def counts(r):
        r.pipeline(transaction=False).get("n").incr("n").get("n").execute()

    whole, first = (resent(reads, lambda r, _: True, stop_at_first=it) for it in (False, True))
    assert whole.ok and first.ok and (whole.schedules, first.schedules) == (3, 1)
    assert resent(counts, lambda r, _: r.get("n") == b"1", stop_at_first=True).counterexample
    published = resent(lambda r: r.publish("news", 1), lambda r, _: True, stop_at_first=True)
    assert published.schedules == 2
