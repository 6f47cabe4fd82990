"""Exhibits: the `<id>:<time>` SET as it is usually written. Each has one flaw. Do not use them."""

from keylab.jobs.reminders.rivals import JoinedSet


class VisitOnlyAdds(JoinedSet):
    pitfall = "every visit adds another member, and each member gets a reminder"

    def put(self, user: str, due: int) -> None:
        self.r.sadd(self.users, f"{user}:{due}")


class ConvertByPattern(JoinedSet):
    pitfall = "the id is used as a pattern, so converting one user removes others or no one"

    def drop(self, user: str) -> None:
        for member in list(self.r.sscan_iter(self.users, match=f"{user}:*")):
            self.r.srem(self.users, member)
