"""All that the command prints goes through a `Screen`, on which text stays text.

Models, tools and files may say anything. So nothing is read as rich's markup, characters that would
drive the terminal or hide are spelled out, and no line of a text can start where a label does.
"""

import json
from typing import Final, TextIO

import regex
from rich.console import Console
from rich.segment import Segment, Segments

GUTTER: Final = 10
"""The width of the column of labels."""

# All control and format characters but the tab, the newline, and the joiners that scripts need.
_UNSAFE: Final = regex.compile(r"(?![\t\n\u200c\u200d])[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]")
_NOT_ASCII: Final = regex.compile(r"[^ -~]+")


def visible(text: str) -> str:
    return str(_UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text))


class Screen:
    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file)
        self._in_line = False

    def write(self, text: str, style: str = "") -> None:
        """Print at once, and leave the wrapping to the terminal."""
        if text:
            encoding = self._console.encoding
            shown = visible(text).encode(encoding, "backslashreplace").decode(encoding)
            segment = Segment(shown, self._console.get_style(style))
            self._console.print(Segments([segment]), crop=False)
            self._in_line = not text.endswith("\n")

    def line(self, text: str = "", style: str = "") -> None:
        self.end_line()
        self.write(text, style)
        self.write("\n")

    def end_line(self) -> None:
        if self._in_line:
            self.write("\n")

    def line_was_ended(self) -> None:
        """The terminal has echoed the user's Enter."""
        self._in_line = False

    def label(self, label: str, style: str) -> None:
        """Start an entry, which `more` fills."""
        self.end_line()
        self.write(f"{label:{GUTTER - 1}} ", f"bold {style}")

    def more(self, text: str, style: str = "") -> None:
        self.write(text.replace("\n", "\n" + " " * GUTTER), style)

    def entry(self, label: str, text: str, style: str) -> None:
        self.label(label, style)
        self.more(text)
        self.end_line()

    def json_line(self, text: str) -> None:
        """One line of JSON, in ASCII: the same value in any encoding, with nothing to spell out."""
        self.line(_NOT_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], text))
