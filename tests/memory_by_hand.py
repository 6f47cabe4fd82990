"""Settle a server's memory with plain client reads, sharing no code with the lab."""


def settle_by_reading(r):
    keys = list(r.scan_iter(count=10_000))
    for start in range(0, len(keys), 500):
        r.exists(*keys[start : start + 500])
    for key in keys if len(keys) < 100 else [key for key in keys if key.endswith(b"index")]:
        kind = r.type(key)
        if kind != b"string":
            length, look_up = {
                b"set": (r.scard, r.smismember),
                b"hash": (r.hlen, r.hmget),
                b"zset": (r.zcard, r.zmscore),
            }[kind]
            for _ in range(length(key) // 500 + 1):
                look_up(key, ["absent"] * 500)
    r.slowlog_reset()
