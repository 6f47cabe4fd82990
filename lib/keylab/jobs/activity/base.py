"""What every activity layout shares: its public methods, and the rule for an expired login."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from keylab.arguments import as_id, as_ms, from_unix_ms, unix_ms
from keylab.layout import Client, Layout

HOUR = timedelta(hours=1)
Users = Iterable[tuple[str, int, int | None]]  # id, likes, login time


class Tracker(Layout, ABC):
    """Each user's last login and count of likes.

    A login expires once it is `window` old. From then on no method returns it, even if it has not
    been deleted yet.

    `now` is a timezone-aware datetime, and defaults to the present. In the abstract methods, ids
    are text and times are Unix milliseconds.
    """

    prefix = "activity:"

    def __init__(
        self, r: Client, prefix: str | None = None, *, window: timedelta = HOUR, **options: Any
    ) -> None:
        super().__init__(r, prefix, **options)
        self.window = as_ms(window, "window")

    def login(self, user: str | int, now: datetime | None = None) -> None:
        self.put_login(as_id(user), unix_ms(now))

    def like(self, user: str | int) -> None:
        """Count one like on the user's profile."""
        self.add_like(as_id(user))

    def last_login(self, user: str | int, now: datetime | None = None) -> datetime | None:
        return self._unexpired(self.get_login(as_id(user)), now)

    def profile(self, user: str | int, now: datetime | None = None) -> dict[str, Any]:
        """Return the user's `last_login` and `likes`."""
        login, likes = self.get_both(as_id(user))
        return {"last_login": self._unexpired(login, now), "likes": int(likes or 0)}

    def active(self, now: datetime | None = None) -> list[str]:
        """List the users who logged in within the window, in no particular order."""
        return list(dict.fromkeys(self.logins_after(unix_ms(now) - self.window)))

    def forget(self, user: str | int) -> None:
        """Delete the user's login and likes."""
        self.drop(as_id(user))

    def _unexpired(self, login: Any, now: datetime | None) -> datetime | None:
        cutoff = unix_ms(now) - self.window
        return from_unix_ms(login) if login is not None and int(login) > cutoff else None

    @abstractmethod
    def put_login(self, user: str, at: int) -> object: ...

    @abstractmethod
    def add_like(self, user: str) -> object: ...

    @abstractmethod
    def get_login(self, user: str) -> Any: ...

    @abstractmethod
    def get_both(self, user: str) -> Any:
        """Return the login time and the count of likes. Each is None if it is not stored."""

    @abstractmethod
    def logins_after(self, cutoff: int) -> Iterable[str]:
        """Return the users whose login is later than `cutoff`. A user may appear more than once."""

    @abstractmethod
    def drop(self, user: str) -> object: ...
