import pytest

import keylab
from keylab.jobs import reminders, sets


class ForgetsToConvert(reminders.SortedSet):
    def drop(self, user):
        pass


def test_check_gives_the_shortest_sequence():
    found = keylab.check(reminders, ForgetsToConvert)
    assert not found.ok and not found
    assert [call.method for call in found.counterexample.calls][:2] == ["visit", "convert"]
    assert len(found.counterexample.calls) == 3
    assert repr(found) == repr(keylab.check(reminders, ForgetsToConvert, fake=True))


def test_check_notices_keys_outside_the_prefix_and_exceptions():
    class Untidy(reminders.SortedSet):
        def put(self, user, due):
            super().put(user, due)
            self.r.set("stray", 1)

    class Raises(reminders.SortedSet):
        def get(self, user):
            raise RuntimeError("oops")

    assert "'stray' outside the prefix" in repr(keylab.check(reminders, Untidy))
    assert "raised RuntimeError: oops" in repr(keylab.check(reminders, Raises))


@pytest.mark.parametrize(
    "wrong", [lambda users: users * 2, lambda users: users[1:], lambda users: [*users, "x"]]
)
def test_any_due_users_will_do_but_not_any_answer(wrong):
    class Wrong(reminders.SortedSet):
        def take(self, now, due, limit):
            return wrong(super().take(now, due, limit))

    assert not keylab.check(reminders, Wrong).ok


def test_check_wants_a_job_and_a_class(r):
    with pytest.raises(TypeError, match="subclass of keylab"):
        keylab.check(reminders, reminders.SortedSet(r))
    with pytest.raises(TypeError, match="expected a Job"):
        keylab.check("reminders", reminders.SortedSet)
    with pytest.raises(TypeError, match="same one of"):
        keylab.compare(sets, [sets.OnePass, sets.Digest])
