"""Saves each result as it comes, in a file of JSON lines, so that a stopped study can go on.

A result is filed under all that it depends on. Whatever has changed is thereby run afresh.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")


def digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:24]


def source_digest(files: Iterable[Path]) -> str:
    return digest(*(file.read_text(encoding="utf-8") for file in sorted(files)))


class Store(Generic[T]):
    def __init__(self, path: Path, kind: type[T]) -> None:
        self._path = path
        self._entry = TypeAdapter[tuple[str, T]](tuple[str, kind])  # type: ignore[valid-type]
        self.saved: dict[str, T] = {}
        path.parent.mkdir(parents=True, exist_ok=True)
        for line in path.read_bytes().split(b"\n") if path.exists() else ():
            with suppress(ValidationError):  # a process that is killed may leave half a line
                self.saved.update([self._entry.validate_json(line)])

    def save(self, key: str, result: T) -> None:
        line = self._entry.dump_json((key, result))
        # Read back, so that a fresh result is judged exactly as a saved one is.
        self.saved.update([self._entry.validate_json(line)])
        with self._path.open("ab") as file:
            file.write(b"\n" + line)
