"""An exhibit: an expiry listener as it is usually written. Do not use it."""

from datetime import timedelta

from keylab.jobs.timers.rivals import ExpiryTimers


class EveryListenerRuns(ExpiryTimers):
    pitfall = "every listener hears the notification, and every one runs the task"

    def rearm(self, name: str, interval: timedelta) -> bool:
        return bool(self.r.set(self.key(name), "", px=interval))
