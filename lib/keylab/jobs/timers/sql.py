"""The SQL side of write-behind, on SQLite."""

import os
import sqlite3
from collections.abc import Mapping
from threading import Lock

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


class LikesTable:
    """Saved likes. For another database, write these two methods."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
        self._db.executescript(SCHEMA)
        self._lock = Lock()

    def add(self, counts: Mapping[str, int], batch: tuple[str, int] | None = None) -> None:
        """Add to the counts. A batch is noted in the same transaction, and never added twice."""
        with self._lock, self._db:
            if batch is None or self._db.execute(ADVANCE, batch).rowcount:
                self._db.executemany(ADD, counts.items())

    def read(self, user: str, stream: str = "") -> tuple[int, int]:
        """The user's count and the stream's last batch, as of one moment."""
        with self._lock:
            count, batch = self._db.execute(READ, (user, stream)).fetchone()
        return count or 0, batch or 0

    def close(self) -> None:
        self._db.close()

    def __del__(self) -> None:
        if hasattr(self, "_db"):
            self.close()
