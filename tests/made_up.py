"""Results with chosen figures, for testing what reads the table."""

import msgspec

from keylab.results.runs import Run
from keylab.show.result import Result

SAFE = {"race": True, "crash": True, "resend": True}


def run(
    layout, size=1_000, read=100, write=100, bytes_each=100, trips=1, stall=10, spread=0.01, **other
):
    def samples(latency):
        around = [latency * (1 + spread * step) for step in (-1, -1, 0, 0, 0, 1, 1)]
        counted = {
            "server_us": stall,
            "stall_us": stall,
            "round_trips": trips,
            "commands": trips,
            "wire_bytes": 50,
        }
        return {"latency_us": around, **{metric: [value] * 7 for metric, value in counted.items()}}

    memory = {
        "items": size,
        "node_bytes": [bytes_each * size],
        "encodings": {},
        "tables": [],
        "largest_key_bytes": 0,
    }
    return {
        "layout": layout,
        "server": "",
        "size": size,
        "status": "ok",
        "reason": "",
        "pitfall": "",
        "safety": SAFE,
        "colour": ord(layout[0]) % 9,
        "samples": {"read": samples(read), "write": samples(write)},
        "memory": memory | other.pop("memory", {}),
        **other,
    }


def result(*runs):
    setup = {
        "job": "things",
        "item": "thing",
        "size_unit": "things",
        "operations": ["read", "write"],
        "seed": 0,
        "smallest_sample": 1_000,
        "cpu": "a CPU",
        "date": "2026-01-01",
        "keylab": "0",
        "redis_py": "0",
        "servers": {
            "": {
                "version": "Redis 7.0.15",
                "allocator": "jemalloc-5.3.0",
                "nodes": None,
                "limits": {},
            }
        },
    }
    return Result(setup, msgspec.convert(runs, list[Run]))
