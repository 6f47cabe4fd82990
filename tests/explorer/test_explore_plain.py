"""What only plain clients can do, and plain and asyncio clients together."""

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
