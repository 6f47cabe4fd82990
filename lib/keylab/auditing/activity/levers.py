"""What to do about each slow kind of command, and the notebook that measures it."""

SCRIPTS = ("EVAL", "EVALSHA", "EVAL_RO", "EVALSHA_RO", "FCALL", "FCALL_RO")
WRAPPERS = (*SCRIPTS, "EXEC")  # whose time includes that of the commands inside them
WHOLE_READS = (
    "SMEMBERS", "HGETALL", "HKEYS", "HVALS", "LRANGE", "XRANGE", "XREVRANGE", "SORT", "SORT_RO",
    "ZRANGE", "ZRANGEBYSCORE", "ZRANGEBYLEX", "ZREVRANGE", "ZREVRANGEBYSCORE", "ZREVRANGEBYLEX",
)  # fmt: skip
SET_ALGEBRA = (
    "SDIFF", "SDIFFSTORE", "SINTER", "SINTERSTORE", "SINTERCARD", "SUNION", "SUNIONSTORE",
    "ZDIFF", "ZDIFFSTORE", "ZINTER", "ZINTERSTORE", "ZINTERCARD", "ZUNION", "ZUNIONSTORE",
)  # fmt: skip
LEVERS = {
    "KEYS": "KEYS walks every key of the database. Keep the names that you look for in a set or a "
    "sorted set, or use SCAN for a rare job (notebook 05-key-names).",
    "DEL": "DEL frees every member before it answers. UNLINK frees a large key in the background, "
    "and many keys can go in smaller batches (notebook 05-key-names).",
    **dict.fromkeys(
        WHOLE_READS,
        "From a large key, ask only for the count or the members that you need, or read in pieces "
        "with SSCAN, HSCAN or short ranges, which are no snapshot (notebook 03-equal-sets).",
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
}
ANY_OTHER = (
    "Look for a large key, a large value or many arguments. If there is none, the machine may have "
    "held the server up. keylab.under_load measures other ways (notebook 11-your-layout)."
)
MANY_CHEAP = (
    "Most of its time went to many cheap calls. If clients send them one at a time, a pipeline or "
    "MGET saves the round trips, which cost more than the commands (notebook 08-lua-records)."
)
NOTICED_MS = 1  # a quicker call needs no lever
