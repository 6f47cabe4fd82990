"""A running server, or a whole cluster, as a source."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import redis

from keylab.auditing.records import Note
from keylab.auditing.sources.keys import UNKNOWN_IDLE, Entry, Item, Key, Place
from keylab.auditing.sources.live.nodes import connect, databases, info_of
from keylab.auditing.sources.live.read_only import (
    NEEDS,
    RateLimit,
    ReadOnlyConnection,
    code_of,
    refused,
)
from keylab.auditing.sources.live.slow_log import read_slow_log
from keylab.auditing.sources.live.values import LiveValues, in_brief_batches
from keylab.auditing.sources.live.vitals import commands_in, facts_from, refuse_a_change
from keylab.auditing.sources.settings import ASKED, relevant
from keylab.auditing.sources.weights import LOOKED_AT
from keylab.errors import ServerError

UNREADABLE = "unreadable"
SMALL_KEY = 200  # bytes. For a larger collection, MEMORY USAGE is asked again with more samples.
# Where a read resets a key's idle time, keys that have been idle for longer than this are not read.
# It is under a day, so that a daily audit does not keep a key from ever growing idle.
RESTING = 12 * 3_600
FOR_EVERY_KEY = ("TYPE", "MEMORY USAGE", "PTTL", "OBJECT IDLETIME")
REDIRECTED = {"MOVED", "ASK", "TRYAGAIN"}


class Live:
    def __init__(
        self, client: redis.Redis | redis.RedisCluster, rate: float | None = None, keep: float = 0
    ) -> None:
        with ExitStack() as stack:
            self._nodes: list[ReadOnlyConnection] = []
            self._infos, logs = [], []
            for node in connect(client, RateLimit(rate), stack):
                self._nodes.append(node)
                self._infos.append(info_of(node))
                logs.append(read_slow_log(node, commands_in(self._infos[-1:])))
            self.facts, self._keep = facts_from(self._infos, logs, keep), keep
            self._ask_what_it_can_do(self._nodes[0])
            self._stack = stack.pop_all()

    def close(self) -> None:
        self._stack.close()

    def entries(self) -> Iterator[tuple[Place, list[Entry]]]:
        gone = 0
        for index, info in enumerate(self._infos):
            for db in databases(info):
                node, cursor = self._select(Place(index, db)), None
                page: list[Entry] = []
                while cursor != b"0":
                    reply = node.ask("SCAN", cursor or 0, "COUNT", node.limit.batch)
                    if refused(reply):
                        self.confirm()
                        raise ServerError(f"The server refused SCAN ({code_of(reply)}). {NEEDS}")
                    cursor, names = reply
                    replies = node.begin(FOR_EVERY_KEY, names)
                    yield (
                        Place(index, db),
                        page,
                    )  # the page before is counted while the server works
                    page = self._entries(node, names, replies())
                    gone += len(names) - len(page)
                yield Place(index, db), page
        self.confirm()
        if gone > self.facts.keys / 100:
            self.facts.notes.append(
                Note(f"{gone:,} keys vanished or moved while they were counted.")
            )

    def read(self, keys: list[Key], effort: int = 1) -> Iterator[Item]:
        groups = defaultdict(list)
        for key in keys:
            groups[key.place, key.type].append(key)
        for (place, _), alike in groups.items():
            yield from LiveValues(self._select(place), self.facts, effort).read(alike)

    def existing(self, db: int, names: list[bytes]) -> set[bytes]:
        """A name that the user may not read is taken to exist."""
        found = set()
        for index in range(len(self._nodes)):
            replies = self._select(Place(index, db)).ask_about("EXISTS", names)
            pairs = zip(names, replies, strict=True)
            found |= {name for name, reply in pairs if reply and code_of(reply) != "MOVED"}
        return found

    def holds(self, db: int, kind: str, names: list[bytes]) -> bool:
        """Whether any of the names is that of a key of this type."""
        nodes = (self._select(Place(index, db)) for index in range(len(self._nodes)))
        return any(kind.encode() in node.ask_about("TYPE", names) for node in nodes)

    def confirm(self) -> None:
        for node, before in zip(self._nodes, self._infos, strict=True):
            refuse_a_change(before, info_of(node))

    def _select(self, place: Place) -> ReadOnlyConnection:
        node = self._nodes[place.node]
        if refused(reply := node.ask("SELECT", place.db)) and place.db:
            raise ServerError(f"The server refused SELECT ({code_of(reply)}). {NEEDS}")
        return node

    def _ask_what_it_can_do(self, first: ReadOnlyConnection) -> None:
        facts = self.facts
        # Without this, which came with Redis 7.2, reading a value resets its idle time.
        answers = [node.ask("CLIENT NO-TOUCH", "ON") for node in self._nodes]
        if any(map(refused, answers)):
            facts.readable_within = min(RESTING, self._keep)
        known = first.ask("COMMAND INFO", "HEXPIRE")
        facts.has_field_ttls = not refused(known) and known != [None]
        for reply in first.ask_each("CONFIG GET", [(pattern,) for pattern in ASKED]):
            if not refused(reply):
                words = [word.decode() for word in reply]
                facts.settings |= relevant(dict(zip(words[::2], words[1::2], strict=True)))
        logged = (call.command for log in facts.slow_logs if log for call in log.calls)
        used = [(command.replace(" ", "|"),) for command in {*facts.commands, *logged}]
        for reply in first.ask_each("COMMAND DOCS", used):
            match reply:
                case [name, docs] if b"complexity" in docs:
                    command = name.decode().replace("|", " ").upper()
                    facts.complexities[command] = docs[docs.index(b"complexity") + 1].decode()

    def _entries(
        self, node: ReadOnlyConnection, names: list[bytes], replies: list[list[Any]]
    ) -> list[Entry]:
        kinds, weights, ttls, idle_times = replies
        large = [
            (index, weight)
            for index, (kind, weight) in enumerate(zip(kinds, weights, strict=True))
            if kind != b"string" and type(weight) is int and weight > SMALL_KEY
        ]
        for batch in in_brief_batches(large):
            rows = [(names[index], "SAMPLES", LOOKED_AT) for index in batch]
            for index, weight in zip(batch, node.ask_each("MEMORY USAGE", rows), strict=True):
                weights[index] = weight
        page = []
        idle_times = self._trusted(node, names, idle_times)
        for name, kind, weight, ttl, idle in zip(
            names, kinds, weights, ttls, idle_times, strict=True
        ):
            if type(weight) is int and type(kind) is bytes and type(ttl) is int:
                if kind != b"none" and ttl != -2:
                    expiry = self.facts.now + ttl / 1_000 if ttl >= 0 else 0
                    page.append((name, kind.decode(), weight, expiry, idle, 0))
            elif code_of(kind) == "NOPERM":  # the user may read only some keys
                page.append((name, UNREADABLE, 1, 0, UNKNOWN_IDLE, 0))
            else:
                self._refuse({"TYPE": kind, "MEMORY USAGE": weight, "PTTL": ttl})
        return page

    def _trusted(
        self, node: ReadOnlyConnection, names: list[bytes], replies: list[Any]
    ) -> list[int]:
        """The idle times, with UNKNOWN_IDLE for each that says nothing of its key."""
        if self.facts.no_idle_times:
            return [UNKNOWN_IDLE] * len(names)
        times = [reply if type(reply) is int else UNKNOWN_IDLE for reply in replies]
        if replies and all(refused(each) and "command" in str(each) for each in replies):
            self.facts.no_idle_times = "the server refused OBJECT. Allow that command"
        # Keys that hold the same small integer may share one object, and so one idle time.
        idle = [index for index, seconds in enumerate(times) if seconds > self._keep]
        users = node.ask_about("OBJECT REFCOUNT", [names[index] for index in idle])
        for index, count in zip(idle, users, strict=True):
            if count != 1:
                times[index] = UNKNOWN_IDLE
        return times

    def _refuse(self, replies: dict[str, Any]) -> None:
        """Raise for a refusal, unless it only says that the key has moved."""
        for command, reply in replies.items():
            if refused(reply) and code_of(reply) not in REDIRECTED:
                self.confirm()
                raise ServerError(
                    f"The server refused {command} ({code_of(reply)}), which an audit needs for "
                    "every key. Allow it, or audit a dump: some hosted services have no MEMORY."
                )
