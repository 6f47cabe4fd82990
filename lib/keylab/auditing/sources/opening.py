"""Turn what the user named into a source."""

import os
from pathlib import Path
from typing import Any

import redis

from keylab.auditing.sources.dump.files import Dumps
from keylab.auditing.sources.keys import Source
from keylab.auditing.sources.live.nodes import from_url
from keylab.auditing.sources.live.server import Live


def open_source(source: Any, rate: int | None, keep: float, program: str) -> Source:
    if isinstance(source, redis.Redis | redis.RedisCluster):
        return Live(source, rate, keep)
    texts = as_texts(source, "audit takes a dump's path, a URL or a redis-py client")
    # A mistyped URL counts as a URL too, since an error about a file would quote its password.
    urls = [text for text in texts if not os.path.exists(text) and ("@" in text or ":/" in text)]  # noqa: PTH110
    if urls and len(texts) > 1:
        raise ValueError("name one URL, from which a cluster's other nodes are found, or dumps")
    return Live(from_url(urls[0]), rate, keep) if urls else Dumps(list(map(Path, texts)), program)


def as_texts(paths: Any, expected: str) -> list[str]:
    """One path or URL, or a list of them. `expected` starts the error for anything else."""
    listed = paths if isinstance(paths, list | tuple) else [paths]
    if not listed or not all(isinstance(each, str | os.PathLike) for each in listed):
        raise TypeError(f"{expected}, not {type(paths)}")
    return list(map(os.fspath, listed))
