"""What to do about each slow kind of command, and the notebook that measures it."""

SCRIPTS = ("EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO")
WRAPPERS = (*SCRIPTS, "EXEC")  # whose time includes that of the commands inside them
WHOLE_READS = ("SMEMBERS", "HGETALL", "HKEYS", "HVALS", "LRANGE", "XRANGE", "XREVRANGE")
SORTED_READS = (
    "ZRANGE", "ZRANGEBYSCORE", "ZRANGEBYLEX", "ZREVRANGE", "ZREVRANGEBYSCORE", "ZREVRANGEBYLEX",
)  # fmt: skip
SET_ALGEBRA = (
    "SDIFF", "SDIFFSTORE", "SINTER", "SINTERSTORE", "SINTERCARD", "SUNION", "SUNIONSTORE",
    "ZDIFF", "ZDIFFSTORE", "ZINTER", "ZINTERSTORE", "ZINTERCARD", "ZUNION", "ZUNIONSTORE",
)  # fmt: skip
STRINGS = (
    "GET", "GETEX", "GETDEL", "GETSET", "GETRANGE", "SET", "SETEX", "PSETEX", "SETNX", "SETRANGE",
    "APPEND",
)  # fmt: skip
LEVERS = {  # {} stands for the server's own word on the command's complexity
    "KEYS": "KEYS walks every key of the database. Keep the names that you look for in a set or a "
    "sorted set, or use SCAN for a rare job (notebook 05-key-names).",
    "SCAN": "Each search with SCAN walks every key of the database, however few match. Keep an "
    "index of the names that you look for, in a set or a sorted set (notebook 05-key-names).",
    **dict.fromkeys(
        ("SSCAN", "HSCAN", "ZSCAN"),
        "Each search walks the whole key, however few members match. Ask for the members by name, "
        "or keep an index of those that you look for (notebook 05-key-names).",
    ),
    "SAVE": "SAVE holds the server until the whole dump is written. BGSAVE writes it from a child "
    "process, which holds the server only for the fork, and needs spare memory.",
    "DEL": "DEL frees every member before it answers. UNLINK frees a large key in the background, "
    "and many keys can go in smaller batches (notebook 05-key-names).",
    **dict.fromkeys(
        WHOLE_READS,
        "From a large key, ask only for the count or the members that you need, or read in pieces "
        "with SSCAN, HSCAN or short ranges, which are no snapshot (notebook 03-equal-sets).",
    ),
    **dict.fromkeys(
        SORTED_READS,
        "From a large sorted set, ask only for what you need, with LIMIT or a short range, or read "
        "in pieces with ZSCAN, which is no snapshot. A LIMIT with a high offset still walks to it, "
        "so go on from the last score (notebook 03-equal-sets).",
    ),
    **dict.fromkeys(
        ("LREM", "LPOS", "LINSERT", "LINDEX", "LSET"),
        "It walks the list to find its place. Keep the list short, or keep what you look up or "
        "remove in a sorted set, which needs no walk. A queue gets shorter with more workers, and "
        "its waiting work must stay.",
    ),
    **dict.fromkeys(
        ("SORT", "SORT_RO"),
        "It goes through the whole key on each call, even with LIMIT. A sorted set keeps the order "
        "as you write, and ZRANGE reads a page of it. {}",
    ),
    **dict.fromkeys(
        SET_ALGEBRA,
        "It walks whole sets in one step. Keep the result up to date as you write, or walk one set "
        "in pieces and look its members up in the other (notebook 03-equal-sets).",
    ),
    **dict.fromkeys(
        SCRIPTS,
        "A script holds the server until it ends, and its time includes the commands inside it. "
        "If the work need not be atomic, give each call a bounded piece (notebook 08-lua-records).",
    ),
    "EXEC": "A transaction holds the server until its last command ends. Make it smaller, or, if "
    "it need not be atomic, send a pipeline without MULTI.",
}
LARGE_STRING = (
    "A large string is copied whole on each read or write. Split it into a hash's fields or into "
    "smaller keys, so that a call moves only the part that it needs."
)
NOTICED_MS = 1  # a quicker call needs no lever


def lever(command: str, complexities: dict[str, str]) -> str:
    """For a command that has none of its own, the server says what its cost grows with."""
    quoted = (
        f'The server gives its complexity as "{complexities[command].rstrip(".")}".'
        if command in complexities
        else "The server does not give its complexity, but its page in the documentation does."
    )
    other = "{} Keep small whatever that grows with, or call it less often."
    return LEVERS.get(command, LARGE_STRING if command in STRINGS else other).format(quoted)
