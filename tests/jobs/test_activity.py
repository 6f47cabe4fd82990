from datetime import UTC, datetime, timedelta
from threading import Thread

import pytest

import keylab
from keylab.jobs import activity
from keylab.jobs.activity import pitfalls
from keylab.jobs.activity import recommended as indexed
from tests.pitfalls import ProfileByPrefix, ProfileByUnderscore, repeats_in_a_shrinking_scan
from tests.support import python, skip_if_unsupported, snapshot, utc, wait_until

NOON, HOUR = utc(2026, 1, 1, 12), timedelta(hours=1)


@pytest.fixture(params=activity.Activity.layouts)
def layout(request, r):
    skip_if_unsupported(r, request.param)
    return request.param


def test_a_login_is_gone_after_an_hour_swept_or_not(r, layout):
    tracker = layout(r)
    tracker.login(1, NOON)
    assert tracker.active(NOON + HOUR - timedelta(milliseconds=1)) == ["1"]
    assert tracker.active(NOON + HOUR) == []
    assert tracker.last_login(1, NOON + HOUR) is None
    assert tracker.profile(1, NOON + HOUR) == {"last_login": None, "likes": 0}


def test_the_present_is_the_default_and_ttls_really_fire(r, layout):
    layout(r).login(1)
    assert layout(r).active() == ["1"]
    brief = layout(r, "brief:", window=timedelta(milliseconds=20))
    brief.login(1)
    wait_until(lambda: not brief.active())
    if layout is not activity.Indexed:
        wait_until(lambda: brief.get_login("1") is None)


def test_no_id_reaches_another_users_data(r, layout):
    tracker, users = layout(r), ["1", "12", "1_2", "1*", "*", "1_last_login", "1:logins", ""]
    for likes, user in enumerate(users, 1):
        tracker.login(user, NOON + timedelta(seconds=likes))
        for _ in range(likes):
            tracker.like(user)
    tracker.forget("*")
    for likes, user in enumerate(users, 1):
        own = {"last_login": NOON + timedelta(seconds=likes), "likes": likes}
        assert tracker.profile(user, NOON) == (
            {"last_login": None, "likes": 0} if user == "*" else own
        )


def test_logins_sweep_by_themselves_but_not_by_a_fast_clock(r):
    tracker = activity.Indexed(r)
    for user in range(25):
        tracker.login(user, NOON)
    tracker.login("later", NOON + HOUR)
    assert r.zcard("activity:logins") == 16
    assert tracker.sweep(NOON + HOUR) == 15
    tracker.login("live")
    tracker.login("from the future", datetime.now(UTC) + 5 * HOUR)
    assert "live" in tracker.active()


def test_a_late_login_does_not_turn_the_time_back(r):
    tracker = activity.Indexed(r)
    tracker.login(1, NOON)
    tracker.login(1, NOON - HOUR / 2)
    assert tracker.last_login(1, NOON) == NOON


def test_paging_misses_no_one_in_a_tie(any_client, monkeypatch):
    monkeypatch.setattr(indexed, "ACTIVE_PAGE", 4)
    tracker = activity.Indexed(any_client)
    for user in range(30):
        tracker.login(user, NOON + timedelta(seconds=user // 7))
    assert sorted(map(int, tracker.active(NOON))) == list(range(30))


def test_likes_from_threads_all_count_and_leave_a_key_per_thread(r):
    tracker = activity.Indexed(r.connect())
    threads = [Thread(target=lambda: [tracker.like(1) for _ in range(200)]) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert tracker.profile(1)["likes"] == 800
    writers = r.keys("activity:writer:*")
    assert 1 <= len(writers) <= 4 and all(r.ttl(key) > 0 for key in writers)


def test_likes_from_a_forked_child_count(r):
    program = """
import os, sys, redis
from keylab.jobs import activity
tracker = activity.Indexed(redis.Redis(unix_socket_path=sys.argv[1]))
tracker.like(1)
child = os.fork()
tracker.like(1)
if child: os.wait()
"""
    python(program, r.process.socket_path).communicate()
    assert activity.Indexed(r).profile(1)["likes"] == 3


def test_bad_input_changes_nothing(r):
    tracker = activity.Indexed(r)
    tracker.login(1, NOON)
    r.set("activity:user:1", "not a hash")
    before = snapshot(r)
    for call in (tracker.like, tracker.forget, tracker.profile):
        with pytest.raises(keylab.WrongType, match="activity:user:1"):
            call(1)
    with pytest.raises(ValueError, match="naive"):
        tracker.login(1, datetime(2026, 1, 1))
    assert snapshot(r) == before


def test_pitfall_an_index_that_is_never_swept_keeps_everyone(r):
    swept, unswept = activity.Indexed(r, "swept:"), pitfalls.NeverSwept(r, "unswept:")
    for user in range(50):
        for tracker in (swept, unswept):
            tracker.login(user, NOON - (50 - user) * HOUR)
    assert (r.zcard("swept:logins"), r.zcard("unswept:logins")) == (1, 50)
    assert keylab.check(activity, pitfalls.NeverSwept, sequences=3).ok


def test_pitfall_a_second_set_removes_the_ttl(r):
    activity.FoundByKeys(r, "").login(1)
    assert r.ttl("1_last_login") > 3500
    r.set("1_last_login", "again")
    assert r.ttl("1_last_login") == -1


@pytest.mark.parametrize(("layout", "found"), [(ProfileByPrefix, 4), (ProfileByUnderscore, 2)])
def test_pitfall_wildcards_find_other_users(r, layout, found):
    tracker = layout(r)
    for user in ("1", "12", "123", "1_2"):
        tracker.like(user)
    assert len(tracker.keys_found("1")) == found
    assert not keylab.check(activity, layout).ok


def test_pitfall_scan_repeats_while_a_table_shrinks(r):
    assert repeats_in_a_shrinking_scan(r) > 0
    assert r.dbsize() == 0
