"""Object code on disk. The cache is only ever a shortcut: any failure of it is a miss.

A file is a SHA-256 checksum followed by the code. The checksum covers the key too, so a damaged,
truncated or misplaced file is never loaded. Files appear whole, by renaming.
"""

import os
import tempfile
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Final

from platformdirs import user_cache_path

MAX_FILES: Final = 1024
"""Beyond this many, the files that were used longest ago are removed."""

_SUFFIX: Final = ".agentgrammar-code"
_CHECKSUM_SIZE: Final = 32


def read(key: str) -> bytes | None:
    path = _folder() / (key + _SUFFIX)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, code = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    if checksum != _checksum(key, code):
        return None
    with suppress(OSError):
        os.utime(path)
    return code


def write(key: str, code: bytes) -> None:
    folder = _folder()
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=folder, suffix=_SUFFIX)
        with open(descriptor, "wb") as file:
            file.write(_checksum(key, code) + code)
        os.replace(draft, folder / (key + _SUFFIX))
        files = list(folder.glob("*" + _SUFFIX))
        if len(files) > MAX_FILES:
            for stale in sorted(files, key=os.path.getmtime)[: MAX_FILES // 4]:
                stale.unlink()


def _folder() -> Path:
    chosen = os.environ.get("AGENTGRAMMAR_CACHE_DIR")
    return Path(chosen).expanduser() if chosen else user_cache_path("agentgrammar")


def _checksum(key: str, code: bytes) -> bytes:
    return sha256(key.encode() + code).digest()
