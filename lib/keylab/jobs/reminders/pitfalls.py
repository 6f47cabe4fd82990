"""Exhibits: the `<id>:<time>` SET as it is usually written. Each has one flaw. Do not use them."""

from itertools import islice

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


class SremThenSadd(JoinedSet):
    pitfall = "a crash between SREM and SADD loses the user, and two workers both remind them"

    def take(self, now: int, due: int, limit: int) -> list[str]:
        users = []
        for member in list(islice(self.due_members(now), limit)):
            user = self.text(member).rpartition(":")[0]
            self.r.srem(self.users, member)
            self.r.sadd(self.users, f"{user}:{due}")
            users.append(user)
        return users


class SremSaddInMulti(JoinedSet):
    pitfall = "MULTI does not cover the read before it, so a user who has converted is put back"

    def take(self, now: int, due: int, limit: int) -> list[str]:
        users = []
        for member in list(islice(self.due_members(now), limit)):
            user = self.text(member).rpartition(":")[0]
            multi = self.r.pipeline(transaction=True)
            multi.srem(self.users, member)
            multi.sadd(self.users, f"{user}:{due}")
            multi.execute()
            users.append(user)
        return users
