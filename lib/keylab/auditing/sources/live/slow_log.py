"""Read a node's slow log. Of an entry's words, only the command and its keys leave this module."""

from collections.abc import Iterable, Iterator
from typing import Any

from keylab.auditing.sources.commands import SlowCall, SlowLog
from keylab.auditing.sources.live.read_only import CLIENT_NAME, ReadOnlyConnection, refused

# SLOWLOG GET has no cursor, and gives only the newest entries. More are asked for only if the first
# ones were short, so that no reply takes the server more than a few milliseconds.
FIRST_ENTRIES, MOST_ENTRIES, MOST_FIRST_BYTES = 1_000, 10_000, 600_000
ENTRY_BYTES, WORD_BYTES = 120, 42  # what the server spends beside the text
# What a connection sends before it has its name, and the entry that an emptied log starts with.
LEFT_OUT = (b"AUTH", b"HELLO", b"CLIENT SET", b"SLOWLOG RESET")
DEFAULT_CAPACITY = 128
# The type of key that a command works on, by its ACL category.
TYPES = {
    b"@string": "string", b"@bitmap": "string", b"@hyperloglog": "string", b"@list": "list",
    b"@set": "set", b"@sortedset": "zset", b"@geo": "zset", b"@hash": "hash", b"@stream": "stream",
}  # fmt: skip
UNKNOWN = "(unknown command)"

Words = tuple[bytes, ...]


def read_slow_log(node: ReadOnlyConnection, counted: Iterable[str]) -> SlowLog | None:
    """The newest entries, unless the node refuses. `counted` are the commands in its statistics."""
    for most in (FIRST_ENTRIES, MOST_ENTRIES):
        if refused(reply := node.ask("SLOWLOG GET", most + 1)):  # one more shows if there are more
            return None
        if len(reply) <= most or _bytes_of(reply) > MOST_FIRST_BYTES:
            break
    entries = reply[:most]
    length = node.ask("SLOWLOG LEN") if len(reply) > most else len(entries)
    length = None if refused(length) else length
    threshold, capacity = (
        _setting(node, f"slowlog-{name}") for name in ("log-slower-than", "max-len")
    )
    # Entries are numbered from 0, which shows that some have gone even where CONFIG is refused.
    is_full = length is not None and (
        length >= capacity
        if capacity is not None
        else length == DEFAULT_CAPACITY or any(newest[0] >= length for newest in entries[:1])
    )
    return SlowLog(
        list(_calls(node, entries, counted)),
        len(entries),
        sum(CLIENT_NAME.encode() in entry for entry in entries),
        length,
        is_full,
        round(_bytes_of(entries) * (length / len(entries) if length else 1)),
        None if threshold is None else threshold / 1_000,
    )


def _setting(node: ReadOnlyConnection, name: str) -> int | None:
    reply = node.ask("CONFIG GET", name)
    return int(reply[1]) if reply and not refused(reply) else None


def _bytes_of(entries: list[Any]) -> int:
    lengths = [len(word) for entry in entries for word in _words_of(entry)]
    return ENTRY_BYTES * len(entries) + WORD_BYTES * len(lengths) + sum(lengths)


def _words_of(entry: list[Any]) -> Words:
    """They are an entry's fourth part, or in Redis Enterprise its fifth."""
    return tuple(entry[3] if isinstance(entry[3], list) else entry[4])


def _start_of(words: Words) -> bytes:
    return b" ".join(words[:2]).upper()


def _calls(
    node: ReadOnlyConnection, entries: list[Any], counted: Iterable[str]
) -> Iterator[SlowCall]:
    theirs = [
        (_without_the_cut(words), entry[2] / 1_000, entry[1])
        for entry, words in zip(entries, map(_words_of, entries), strict=True)
        if CLIENT_NAME.encode() not in entry and not _start_of(words).startswith(LEFT_OUT)
    ]
    requests = list({words for words, _, _ in theirs})
    keys = dict(zip(requests, node.ask_each("COMMAND GETKEYS", requests), strict=True))
    known = _commands(node, list({words[0].upper() for words in requests}), counted)
    for words, ms, time in theirs:
        name, types = known.get(_start_of(words)) or known.get(words[0].upper(), (UNKNOWN, set()))
        yield SlowCall(name, [] if refused(keys[words]) else keys[words], types, ms, time)


def _without_the_cut(words: Words) -> Words:
    """The log keeps a command's first words, and then says how many more there were."""
    return words[:-1] if words[-1].endswith(b" more arguments)") else words


def _commands(
    node: ReadOnlyConnection, sent: list[bytes], counted: Iterable[str]
) -> dict[bytes, tuple[str, set[str]]]:
    """Each command's own name, since a renamed one is logged by its secret name, and its types."""
    known = {name.encode(): (name, set[str]()) for name in counted}
    for word, reply in zip(sent, node.ask_about("COMMAND INFO", sent), strict=True):
        if not refused(reply) and (info := reply[0]):
            known[word] = info[0].decode().upper(), {TYPES[c] for c in info[6] if c in TYPES}
    return known
