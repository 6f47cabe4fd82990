"""The explorer's tests again, on plain twins of their asyncio clients.

The assertions stay as they are, so both kinds must give the same verdicts, counts and stories.
"""

import inspect
import re
import threading
import time

import pytest
import redis

import keylab
from keylab.coroutines import is_async
from tests import racing, test_explore, test_explore_false_ok, test_explore_waiting

TO_PLAIN = {
    r"\b(async|await) ": "",
    r"\basyncio\.sleep": "time.sleep",
    r"\basyncio\.run": "",
    r"\bredis\.asyncio": "redis",
    r"from tests\.racing import .*": "",
}


def plain_twin(module, given):
    source = inspect.getsource(module)
    for pattern, replacement in TO_PLAIN.items():
        source = re.sub(pattern, replacement, source)
    names = dict(given)
    exec(compile(source, module.__file__, "exec"), names)
    return names


plain = plain_twin(racing, {"time": time})
for module in (test_explore, test_explore_false_ok, test_explore_waiting):
    twins = plain_twin(module, plain)
    globals().update({name: test for name, test in twins.items() if name.startswith("test_")})


def test_the_twins_are_of_the_other_kind():
    assert is_async(racing.get_then_set)
    assert not is_async(plain["get_then_set"])


def test_plain_and_asyncio_clients_race_each_other():
    clients = [plain["get_then_set"], racing.get_then_set]
    found = keylab.explore(racing.nothing, clients, racing.total_is(2))
    assert (found.failures, found.schedules) == (4, 6)
    clients = [plain["steps"](1), racing.steps(1)]
    found = keylab.explore(racing.nothing, clients, racing.total_is(2), resends=1)
    assert (found.failures, found.schedules) == (6, 8)


unlocked = pytest.mark.skipif(redis.VERSION < (6,), reason="its lock is not reentrant")


@pytest.mark.parametrize(
    "make", [lambda r: r.connect(), pytest.param(lambda r: r.client(), marks=unlocked)]
)
def test_a_race_through_a_plain_client_of_setups_is_found(make):
    made = []
    clients = [lambda r: plain["get_then_set"](made[-1])] * 2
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
