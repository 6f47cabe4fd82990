"""Listen for keyspace `expired` notifications."""

from collections.abc import Iterator
from typing import Any

from keylab.layout import Layout

NOTIFICATIONS_ON = {"notify-keyspace-events": "Ex"}
PONG_SECONDS = 10


class Listening(Layout):
    """A layout that hears of its keys' expiry, if the server has NOTIFICATIONS_ON."""

    _subscription: Any = None

    def listen(self) -> None:
        """Subscribe. What expired before this is never announced again."""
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
        """What follows `start` in each expired key's name: all announced so far, or the next one
        to come within `wait` seconds."""
        self.listen()
        if wait is None:
            self._subscription.ping()  # its reply queues behind every announcement so far
        while message := self._subscription.get_message(timeout=wait or PONG_SECONDS):
            if message["type"] == "message":
                key = self.encoder.encode(message["data"])
                if key.startswith(self.encoder.encode(start)):
                    yield self.text(key)[len(start) :]
            if wait is not None or message["type"] not in ("message", "subscribe"):
                return
