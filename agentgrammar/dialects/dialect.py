"""The data that makes a dialect.

Its strings are markers: where one spells a control token of the model, it stands for that token.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class CallFormat:
    """Calls are `begin`, then one or more calls with `separator` between them, then `end`.

    A call is `before_name`, the name, `before_arguments`, a JSON object, and `after_arguments`.
    Without `begin` each call stands alone, and prose may come between two of them.
    """

    trigger: str
    """What commits the model to a call. It starts `begin`, or else `before_name`."""
    begin: str = ""
    before_name: str
    before_arguments: str
    after_arguments: str
    separator: str
    end: str = ""

    def opening(self, name: str) -> str:
        return self.before_name + name + self.before_arguments

    def write(self, calls: Iterable[tuple[str, str]]) -> str:
        """Spell calls, given as pairs of a name and JSON arguments."""
        spelled = (self.opening(name) + args + self.after_arguments for name, args in calls)
        return self.begin + self.separator.join(spelled) + self.end


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    name: str
    calls: CallFormat
    think_begin: str = "<think>"
    think_end: str = "</think>"
    thinking: Literal["never", "optional", "opened"] = "never"
    """`opened` means that the chat template writes `think_begin`, so a turn starts inside it."""
    native_tools: bool = False
    """Whether the chat template writes tools, calls and results. If not, we write them as text."""
