"""What follows from a server's version, which is written as in "Redis 7.0.15"."""

import re


def is_from(version: str, redis: tuple[int, int], valkey: tuple[int, int]) -> bool:
    """Whether it is the given release of its program, or a later one."""
    release = tuple(map(int, re.findall(r"\d+", version)[:2]))
    return release >= (valkey if version.startswith("Valkey") else redis)


def same_release(one: str, other: str) -> bool:
    """Whether the two differ only in their patch level, and so store data alike."""
    return one.rpartition(".")[0] == other.rpartition(".")[0]


def is_lean(version: str) -> bool:
    """Whether it stores a key or a member in one allocation with its value."""
    return is_from(version, redis=(8, 2), valkey=(8, 1))
