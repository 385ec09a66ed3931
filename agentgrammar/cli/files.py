"""The command's files: text as any editor saves it, and a conversation kept between runs."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from agentgrammar import messages
from agentgrammar.errors import UserError
from agentgrammar.messages import Message

STDIN: Final = "-"


def read_text(source: str | Path) -> str:
    """A file or standard input in UTF-8, 16 or 32, less its byte-order mark."""
    name = "standard input" if source == STDIN else source
    try:
        data = sys.stdin.buffer.read() if source == STDIN else Path(source).read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UserError(f"can't read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UserError(
            f"can't read {name}: byte {error.start} isn't {error.encoding}; save it as UTF-8"
        ) from None


def open_history(path: Path) -> list[Message]:
    """The saved messages. A new file is made now, so that a bad path fails before any work."""
    if not path.exists():
        save_history(path, [])
    text = read_text(path)
    try:
        return messages.from_json(text) if text.strip() else []
    except UserError as error:
        raise UserError(f"{path} isn't a saved conversation: {error}") from None


def save_history(path: Path, history: Iterable[Message]) -> None:
    """All or nothing, and readable by its owner alone."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise UserError(f"can't write {path}: it isn't a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.touch(mode=0o600)
            with draft.open("w", encoding="utf-8") as file:
                file.write(messages.to_json(history))
                file.flush()
                os.fsync(file.fileno())  # a call may start as soon as this returns
            draft.replace(target)
    except OSError as error:
        raise UserError(f"can't write {path}: {error.strerror}") from None
