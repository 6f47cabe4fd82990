"""Write-behind on expiry notifications, which carry no value: a shadow key expires instead."""

from collections.abc import Iterable, Iterator

from keylab.arguments import as_id
from keylab.jobs.timers.notifications import Listening
from keylab.jobs.timers.write_behind import Counters
from keylab.layout import Command, escape_glob, on_each
from keylab.lua import Script

TAKE = Script(__file__, "take_if_idle.lua")


class ShadowKeys(Counters, Listening):
    """A counter for each user, and an empty key whose expiry says that the user is idle."""

    prefix = "shadowed:"
    readers = ("flush", "on_expired")

    def counter(self, user: str) -> str:
        return f"{self.prefix}count:{user}"

    def shadow(self, user: str) -> str:
        return f"{self.prefix}shadow:{user}"

    def like(self, user: str | int) -> None:
        user = as_id(user)
        pipeline = self.node_of(self.counter(user)).pipeline()
        pipeline.incr(self.counter(user)).set(self.shadow(user), "", px=self.idle).execute()

    def flush(self) -> None:
        for user in self.expired(self.shadow("")):
            self.on_expired(user)

    def on_expired(self, user: str) -> None:
        if count := TAKE(self.r, [self.counter(user), self.shadow(user)]):
            self.table.add({user: int(count)})

    def counts(self, user: str) -> tuple[int, int]:
        return self.saved(user), int(self.r.get(self.counter(user)) or 0)

    def bulk(self, users: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        for user, likes in users:
            yield "SET", self.counter(user), likes
            yield "SET", self.shadow(user), "", "PX", self.idle


class ShadowKeysWithSweep(ShadowKeys):
    """A flush also scans for counters with no shadow, whose notification was missed."""

    def flush(self) -> None:
        super().flush()
        for keys in self.scan(escape_glob(self.counter("")) + "*"):
            users = [self.text(key).removeprefix(self.counter("")) for key in keys]
            shadows = on_each(self.r, map(self.shadow, users), lambda r, key: r.exists(key))
            for user, shadowed in zip(users, shadows, strict=True):
                if not shadowed:
                    self.on_expired(user)
