"""How the command reports an error, and the exit code that each kind has."""

import sysconfig
import traceback
from enum import IntEnum
from pathlib import Path

from agentgrammar.cli.screen import Screen
from agentgrammar.errors import (
    AgentGrammarError,
    ModelError,
    OutputTruncated,
    UsageLimitExceeded,
    UserError,
)


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    """The run failed, or the text doesn't match."""
    MISTAKE = 2
    """In the arguments, the agent or the grammar."""
    LIMIT = 3
    MODEL = 4
    UNAPPROVED = 5
    INTERRUPTED = 130


def report(error: AgentGrammarError, screen: Screen) -> Exit:
    screen.entry("error", "\n".join([str(error), *_users_frames(error.__cause__)]), "red")
    match error:
        case UserError():
            return Exit.MISTAKE
        case UsageLimitExceeded() | OutputTruncated():
            return Exit.LIMIT
        case ModelError():
            return Exit.MODEL
    return Exit.FAILED


def _users_frames(error: BaseException | None) -> list[str]:
    """The lines of a traceback that lie outside Python, the installed packages and this one."""
    folders = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")]
    folders.append(Path(__file__).parents[1])
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__ if error else None)
        if frame.line and not any(map(Path(frame.filename).is_relative_to, folders))
    ]
    return "".join(traceback.format_list(frames)).splitlines()
