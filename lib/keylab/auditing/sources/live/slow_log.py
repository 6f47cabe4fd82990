"""Read a node's slow log. Of an entry's words, only the command and its keys leave this module."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from keylab.auditing.sources.live.read_only import CLIENT_NAME, ReadOnlyConnection, refused

# SLOWLOG GET has no cursor, and gives only the newest entries. More are asked for only if the first
# ones were short, so that no reply takes the server more than a few milliseconds.
FIRST_ENTRIES, MOST_ENTRIES, MOST_FIRST_BYTES = 1_000, 10_000, 600_000
ENTRY_BYTES, WORD_BYTES = 120, 42  # what the server spends beside the text
# What a connection sends before it has its name, and the entry that an emptied log starts with.
LEFT_OUT = (b"AUTH", b"HELLO", b"CLIENT SET", b"SLOWLOG RESET")
THRESHOLD = "slowlog-log-slower-than"
UNKNOWN = "(unknown command)"

Words = tuple[bytes, ...]


class SlowCall(NamedTuple):
    command: str
    keys: list[bytes]
    ms: float
    time: int


class SlowLog(NamedTuple):
    calls: list[SlowCall]  # without those of any audit
    read: int  # entries
    length: int | None  # None if there are more than were read, and SLOWLOG LEN is refused
    bytes: int  # of the whole log, or of the entries that were read if its length is not known
    threshold_ms: float | None  # below zero if the log is switched off


def read_slow_log(node: ReadOnlyConnection, counted: Iterable[str]) -> SlowLog | None:
    """The newest entries, unless the node refuses. `counted` are the commands in its statistics."""
    for most in (FIRST_ENTRIES, MOST_ENTRIES):
        if refused(reply := node.ask("SLOWLOG GET", most + 1)):  # one more shows if there are more
            return None
        if len(reply) <= most or _bytes_of(reply) > MOST_FIRST_BYTES:
            break
    entries = reply[:most]
    length = node.ask("SLOWLOG LEN") if len(reply) > most else len(entries)
    setting = node.ask("CONFIG GET", THRESHOLD)
    times = 1 if refused(length) else length / max(len(entries), 1)
    return SlowLog(
        list(_calls(node, entries, counted)),
        len(entries),
        None if refused(length) else length,
        round(_bytes_of(entries) * times),
        int(setting[1]) / 1_000 if setting and not refused(setting) else None,
    )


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
    names = _names(node, list({words[0].upper() for words in requests}), counted)
    for words, ms, time in theirs:
        command = names.get(_start_of(words)) or names.get(words[0].upper(), UNKNOWN)
        yield SlowCall(command, [] if refused(keys[words]) else keys[words], ms, time)


def _without_the_cut(words: Words) -> Words:
    """The log keeps a command's first words, and then says how many more there were."""
    return words[:-1] if words[-1].endswith(b" more arguments)") else words


def _names(node: ReadOnlyConnection, sent: list[bytes], counted: Iterable[str]) -> dict[bytes, str]:
    """The server's own name for each command, since a renamed one is logged by its secret name."""
    names = {name.encode(): name for name in counted}
    for word, reply in zip(sent, node.ask_about("COMMAND INFO", sent), strict=True):
        if not refused(reply) and any(reply):
            names[word] = reply[0][0].decode().upper()
    return names
