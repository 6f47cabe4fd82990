"""Second opinions on the lab's figures, taken by other means."""

import time
from collections.abc import Callable
from threading import Event, Thread

from keylab.layout import Client
from keylab.servers.single import Server


def settle_by_reading(r: Client) -> None:
    """Finish the rehashing of the keyspace and of up to 100 sampled keys, with plain reads."""
    for _ in range(r.dbsize() // 500 + 1):
        r.exists(*["absent"] * 500)
    readers = {
        b"set": (r.scard, r.smismember),
        b"hash": (r.hlen, r.hmget),
        b"zset": (r.zcard, r.zmscore),
    }
    for key in {r.randomkey() for _ in range(100)} | set(r.keys("*index")):
        if reader := readers.get(r.type(key)):
            length, look_up = reader
            for _ in range(length(key) // 500 + 1):
                look_up(key, ["absent"] * 500)
    r.slowlog_reset()


def longest_ping(r: Server, function: Callable[[], object]) -> float:
    """The longest wait, in µs, of a second client that pings while `function` runs."""
    delays: list[float] = []
    other, stop = r.connect(socket_timeout=None), Event()

    def ping() -> None:
        while not stop.wait(0.0005) or not delays:
            start = time.perf_counter()
            other.ping()
            delays.append(time.perf_counter() - start)

    other.ping()
    pinger = Thread(target=ping)
    pinger.start()
    try:
        function()
    finally:
        stop.set()
        pinger.join()
    return max(delays) * 1e6
