"""A request that a default client sends again, as late as it can, is still known."""

import pytest

from keylab.jobs import activity, directory, reminders, timers
from tests.support import snapshot, utc


def longest_resend_ms():
    """Every attempt times out at every try to connect, and waits 10 s, the most of any redis-py."""
    attempts, seconds_for_each = 11, 5 + 10
    return attempts * attempts * seconds_for_each * 1000


def claim(layout):
    def prepare(r):
        pool = layout(r)
        for user in ("a", 'é"\0'):
            pool.visit(user, utc(2026, 1, 1))
        return lambda: sorted(pool.claim_due(utc(2026, 3, 1), 2)), ["a", 'é"\0']

    return prepare


def like(r):
    tracker = activity.Indexed(r)
    return lambda: (tracker.like("a"), tracker.profile("a")["likes"]), (None, 1)


def like_behind(r):
    likes = timers.WriteBehind(r, timers.LikesTable(":memory:"))
    return lambda: (likes.like("a"), likes.total("a")), (None, 1)


def delete(r):
    people = directory.Directory(r)
    people.add("7", "Ka", "Rive", "nurse")
    return lambda: people.delete("7"), True


POOLS = (reminders.SortedSet, reminders.SortedSetWithLastSeen, reminders.Buckets)


@pytest.mark.parametrize("prepare", [like, like_behind, delete, *map(claim, POOLS)])
def test_the_latest_resend_changes_nothing(r, prepare):
    client = r.connect()
    call, answer = prepare(client)
    send = client.execute_command

    def twice(*args, **options):
        if args[0].startswith("EVAL"):
            send(*args, **options)
            for key in r.scan_iter():
                if (left := r.pttl(key)) > 0:
                    r.pexpire(key, left - longest_resend_ms())
        return send(*args, **options)

    client.execute_command = twice
    assert call() == answer


def test_a_process_leaves_one_key_however_many_clients_and_claims(r):
    for number in range(20):
        pool = reminders.SortedSet(r.connect())
        pool.visit(number, utc(2026, 1, 1))
        assert pool.claim_due(utc(2026, 3, 1)) == [str(number)]
    assert len([key for key in snapshot(r) if r.ttl(key) > 0]) == 1
