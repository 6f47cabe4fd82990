"""Exhibits: expiry listeners as they are usually written. Do not use them."""

from datetime import timedelta

from keylab.jobs.timers.rivals import ExpiryTimers, ShadowKeys


class EveryListenerRuns(ExpiryTimers):
    pitfall = "every listener hears the notification, and every one runs the task"

    def rearm(self, name: str, interval: timedelta) -> bool:
        return bool(self.r.set(self.key(name), "", px=interval))


class GetThenDel(ShadowKeys):
    pitfall = "a like between the listener's GET and its DEL is lost"

    def on_expired(self, user: str) -> None:
        if not self.r.exists(self.shadow(user)) and (count := self.r.get(self.counter(user))):
            self.table.add({user: int(count)})
            self.r.delete(self.counter(user))
