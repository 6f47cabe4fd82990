"""Exhibits: the `<id>:<time>` SET as it is usually written. Each has one flaw. Do not use them."""

from itertools import islice

from keylab.jobs.reminders.rivals import JoinedSet


class VisitOnlyAdds(JoinedSet):
    pitfall = "every visit adds another member, and each member gets a reminder"

    def put(self, user: str, due: int | None) -> None:
        self.r.sadd(self.users, f"{user}:{due}")

    def drop(self, user: str) -> None:
        super().put(user, None)


class ConvertByPattern(JoinedSet):
    pitfall = "the id is used as a pattern, so converting one user removes others or no one"

    def drop(self, user: str) -> None:
        for member in list(self.r.sscan_iter(self.users, match=f"{user}:*")):
            self.r.srem(self.users, member)


class SremThenSadd(JoinedSet):
    pitfall = "a crash between SREM and SADD loses the user, and two workers both remind them"
    in_multi = False

    def take(self, now: int, due: int, limit: int) -> list[str]:
        users = []
        for member in list(islice(self.find(now), limit)):
            users.append(self.text(member).rpartition(":")[0])
            pipeline = self.r.pipeline(transaction=self.in_multi)
            pipeline.srem(self.users, member).sadd(self.users, f"{users[-1]}:{due}").execute()
        return users


class SremSaddInMulti(SremThenSadd):
    pitfall = "MULTI does not cover the read before it, so a user who has converted is put back"
    in_multi = True
