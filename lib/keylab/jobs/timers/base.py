"""The base classes of recurring tasks and write-behind counters, and the SQL table of likes."""

import logging
import os
import sqlite3
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from threading import Event, Lock
from typing import Any, NamedTuple

from keylab.arguments import as_id, as_ms
from keylab.layout import Client, Layout

Handler = Callable[[str, datetime], object]
log = logging.getLogger("keylab.timers")
SCHEMA = """
CREATE TABLE IF NOT EXISTS likes (user TEXT PRIMARY KEY, count INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS likes_flushed (stream TEXT PRIMARY KEY, batch INTEGER NOT NULL);
"""
ADD = """INSERT INTO likes VALUES (?, ?)
ON CONFLICT (user) DO UPDATE SET count = count + excluded.count"""
ADVANCE = """INSERT INTO likes_flushed VALUES (?, ?)
ON CONFLICT (stream) DO UPDATE SET batch = excluded.batch WHERE excluded.batch > batch"""
READ = """SELECT (SELECT count FROM likes WHERE user = ?),
(SELECT batch FROM likes_flushed WHERE stream = ?)"""


class Timers(Layout, ABC):
    """Named tasks that each recur at their own interval. One run of a task is called a tick."""

    def every(self, name: str, interval: timedelta, first: timedelta | None = None) -> None:
        """Add a task whose first tick comes after the delay `first`, by default one interval.

        Calling it again with the same interval changes nothing, so every worker may call it at
        start-up. A different interval restarts the task's schedule.
        """
        period = as_ms(interval, "interval")
        self.put(as_id(name), period, period if first is None else as_ms(first, "first", least=0))

    @abstractmethod
    def put(self, name: str, interval: int, first: int) -> object: ...

    @abstractmethod
    def cancel(self, name: str) -> None: ...

    @abstractmethod
    def interval(self, name: str) -> timedelta | None: ...

    @abstractmethod
    def run(self, handler: Handler, stop: Event | None = None) -> None:
        """Call `handler(name, due)` for each tick, until `stop` is set."""

    @abstractmethod
    def run_pending(self, handler: Handler) -> None:
        """Run the ticks that are due, and return when none is."""


def call_safely(handler: Handler, name: str, due: datetime) -> None:
    try:
        handler(name, due)
    except Exception:
        log.exception("The handler raised on the tick of %r due at %s", name, due)


class Count(NamedTuple):
    """The likes that Redis holds for one user, counted since the user's entry was created.

    `stream` identifies this count in SQL. After a flush, the user's next count gets a new stream.
    """

    user: str
    stream: str
    likes: int


class LikesTable:
    """Saved likes, in SQLite.

    For another database, pass WriteBehind an object that has this class's `save` and `read`. It
    also needs `add` if Redis may still hold data from version 1 of WriteBehind. The shadow-key
    rivals use `add` and `read`.

    The SQL table `likes` has each user's total. The table `likes_flushed` has a row for each
    stream, whose `batch` column says how many of that count's likes are saved. You may delete such
    a row once Redis can no longer be restored from a snapshot that was taken before its flush.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        self._db.executescript(SCHEMA)
        self._lock = Lock()
        self.close = weakref.finalize(self, self._db.close)
        self.close.atexit = False  # An application may still flush while it exits.

    def add(self, counts: Mapping[str, int], batch: tuple[str, int] | None = None) -> None:
        """Add likes to each user's total.

        `batch` is a stream and a rising number. It is recorded in the same transaction, and a batch
        whose number is already recorded is ignored.
        """
        with self._lock, self._db:
            if batch is None or self._db.execute(ADVANCE, batch).rowcount:
                self._db.executemany(ADD, counts.items())

    def save(self, counts: Sequence[Count]) -> None:
        """Save up to 500 counts in one transaction, adding only the likes that are not saved yet.

        For each count, look up how many likes of its stream are saved. If the count has more, add
        the difference to the user's total, and record the count's likes as saved. Two flushers may
        save the same count at once, so no other transaction may come between that read and the
        writes.
        """
        with self._lock, self._db:
            self._db.execute("BEGIN IMMEDIATE")  # Keep other flushers out from read to write.
            for user, stream, likes in counts:
                saved = self._db.execute(READ, (user, stream)).fetchone()[1] or 0
                if likes > saved:
                    self._db.execute(ADVANCE, (stream, likes))
                    self._db.execute(ADD, (user, likes - saved))

    def read(self, user: str, stream: str = "") -> tuple[int, int]:
        """Return the user's total and how many of the stream's likes are saved, in one read."""
        with self._lock:
            count, batch = self._db.execute(READ, (user, stream)).fetchone()
        return count or 0, batch or 0


class Counters(Layout, ABC):
    """Likes counted in Redis, and moved to SQL once their user has been idle for a while."""

    def __init__(
        self,
        r: Client,
        table: LikesTable,
        prefix: str | None = None,
        *,
        idle: timedelta = timedelta(hours=1),
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
        **options: Any,
    ) -> None:
        super().__init__(r, prefix, **options)
        self.table, self.idle, self.clock = table, as_ms(idle, "idle"), clock

    @abstractmethod
    def like(self, user: str | int) -> None: ...

    @abstractmethod
    def flush(self) -> None:
        """Save the counts of the idle users, and free their memory in Redis."""

    @abstractmethod
    def counts(self, user: str) -> tuple[int, int]:
        """Return how many of the user's likes are in SQL, and how many are still only in Redis."""

    def saved(self, user: str | int) -> int:
        return self.table.read(as_id(user))[0]

    def pending(self, user: str | int) -> int:
        return self.counts(as_id(user))[1]

    def total(self, user: str | int) -> int:
        return sum(self.counts(as_id(user)))
