"""Write files whole or not at all, and read back the versioned JSON that keylab saves."""

import json
import os
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from keylab.errors import FormatError

FilePath = str | os.PathLike[str]
NEWEST = {"audit": 5, "result": 3}  # Curves are at version 1.
DAMAGE = (
    msgspec.ValidationError,
    ValueError,
    AttributeError,
    LookupError,
    TypeError,
    ArithmeticError,
)


def write_atomically(path: FilePath, text: str) -> None:
    target = Path(path).resolve()  # through a symlink, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)}: its folder does not exist")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="utf-8", newline="") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def save(path: FilePath, kind: str, content: dict[str, Any]) -> None:
    document = {"format": f"keylab-{kind}", "version": NEWEST.get(kind, 1), **content}
    plain = msgspec.to_builtins(document, enc_hook=float)  # NumPy's numbers
    write_atomically(path, json.dumps(plain, allow_nan=False, separators=(",", ":")) + "\n")


def read(path: FilePath) -> tuple[str, dict[str, Any]]:
    """The kind of a saved file, and its content."""
    try:
        content = json.loads(Path(path).read_bytes())
        kind, version = content.pop("format").removeprefix("keylab-"), content.pop("version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FormatError(
            f"{os.fspath(path)} is not a result saved by keylab, or is cut short"
        ) from None
    if version not in range(1, NEWEST.get(kind, 1) + 1):
        raise FormatError(
            f"{os.fspath(path)} has format version {version!r}: upgrade keylab to open it"
        )
    return kind, content


def load(path: FilePath, readers: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Any:
    """Give a saved file's content to the reader for its kind."""
    kind, content = read(path)
    if kind not in readers:
        raise FormatError(f"{path} is a saved {kind!r}, which cannot be opened here")
    try:
        return readers[kind](content)
    except DAMAGE as error:
        raise FormatError(f"{path} is damaged: {type(error).__name__}: {error}") from None
