"""Timers and write-behind on expiry notifications, done as well as they can be."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from threading import Event
from typing import Any

from keylab.arguments import MILLISECOND, as_id
from keylab.jobs.timers.base import Counters, Handler, Timers, call_safely
from keylab.layout import PAGE, Command, Layout, batched, escape_glob
from keylab.lua import Script

NOTIFICATIONS_ON = {"notify-keyspace-events": "Ex"}
PONG_SECONDS = 10
TAKE = Script(__file__, "lua/take_if_idle.lua")


class ExpiryListener(Layout):
    """A layout that listens for the expiry of its keys. The server needs NOTIFICATIONS_ON."""

    _subscription: Any = None

    def listen(self) -> None:
        """Subscribe to expiry notifications. Those sent earlier are lost for good."""
        if not self._subscription:
            db = 0 if self.clustered else self.r.get_connection_kwargs().get("db", 0)
            self._subscription = self.r.pubsub()
            self._subscription.subscribe(f"__keyevent@{db}__:expired")
            self._subscription.get_message(timeout=PONG_SECONDS)

    def stop_listening(self) -> None:
        if self._subscription:
            self._subscription.close()
            self._subscription = None

    def expired(self, start: str, wait: float | None = None) -> Iterator[str]:
        """Yield the names of the expired keys that begin with `start`, without that beginning.

        By default, yield all that have been announced so far. With `wait`, handle only the next
        notification, and wait up to that many seconds for it.
        """
        self.listen()
        seconds = PONG_SECONDS if wait is None else wait
        if wait is None:
            self._subscription.ping()  # The PONG arrives after every notification sent so far.
        while message := self._subscription.get_message(timeout=seconds):
            if message["type"] == "message":
                key = self.encoder.encode(message["data"])
                if key.startswith(self.encoder.encode(start)):
                    yield self.text(key)[len(start) :]
            if wait is not None or message["type"] not in ("message", "subscribe"):
                return


class ExpiryTimers(Timers, ExpiryListener):
    """A key with a TTL for each task, set again when its `expired` notification comes."""

    prefix = "expiry:"
    pitfall = "notifications come late among other TTL keys, and one missed ends the task for good"

    def key(self, name: str) -> str:
        return f"{self.prefix}timer:{name}"

    def put(self, name: str, interval: int, first: int) -> None:
        if self.interval(name) != interval * MILLISECOND:
            self.r.hset(self.prefix + "intervals", name, interval)
            self.r.set(self.key(name), "", px=max(first, 1))

    def cancel(self, name: str) -> None:
        self.r.hdel(self.prefix + "intervals", name)
        self.r.delete(self.key(name))

    def interval(self, name: str) -> timedelta | None:
        interval = self.r.hget(self.prefix + "intervals", name)
        return None if interval is None else int(interval) * MILLISECOND

    def on_expired(self, name: str, handler: Handler) -> None:
        if (interval := self.interval(name)) and self.rearm(name, interval):
            call_safely(handler, name, datetime.now(UTC))  # A notification carries no due time.

    def rearm(self, name: str, interval: timedelta) -> bool:
        """Set the key again. With NX only one listener succeeds, and that one runs the tick."""
        return bool(self.r.set(self.key(name), "", px=interval, nx=True))

    def run(self, handler: Handler, stop: Event | None = None) -> None:
        while stop is None or not stop.is_set():
            for name in self.expired(self.key(""), wait=0.1):
                self.on_expired(name, handler)

    def run_pending(self, handler: Handler) -> None:
        for name in self.expired(self.key("")):
            self.on_expired(name, handler)

    def bulk(self, tasks: Iterable[tuple[str, int]], size: int) -> Iterator[Command]:
        for name, interval in tasks:
            yield "HSET", self.prefix + "intervals", name, interval
            yield "SET", self.key(name), "", "PX", interval


class ShadowKeys(Counters, ExpiryListener):
    """A counter for each user, and an empty key whose expiry says that the user is idle."""

    prefix = "shadowed:"
    drawback = "never saves a count whose notification was missed, and loses one if a flush dies"

    def counter(self, user: str) -> str:
        return f"{self.prefix}count:{user}"

    def shadow(self, user: str) -> str:
        return f"{self.prefix}shadow:{user}"

    def like(self, user: str | int) -> None:
        user = as_id(user)
        multi = self.r.pipeline(transaction=True)
        multi.incr(self.counter(user))
        multi.set(self.shadow(user), "", px=self.idle)
        multi.execute()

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
    """Shadow keys whose flush also scans for idle counters, in case a notification was missed."""

    drawback = "scans every key at each flush, and loses a count if a flush dies"
    bulk = ShadowKeys.bulk

    def flush(self) -> None:
        super().flush()
        for keys in batched(self.r.scan_iter(escape_glob(self.counter("")) + "*", count=PAGE)):
            users = [self.text(key).removeprefix(self.counter("")) for key in keys]
            shadows = self.r.mget([self.shadow(user) for user in users])
            for user, shadow in zip(users, shadows, strict=True):
                if shadow is None:
                    self.on_expired(user)
