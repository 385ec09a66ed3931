"""`check`: whether a schema or a grammar compiles, and whether a text fits it."""

import json
import os
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Final

from rich.cells import cell_len

from agentgrammar.cli.expectations import Departure, departure, expected_after, quoted
from agentgrammar.cli.failures import Exit
from agentgrammar.cli.files import STDIN, read_text
from agentgrammar.cli.screen import Screen, visible
from agentgrammar.cli.targets import load_object, names_object
from agentgrammar.errors import GrammarError, UnsupportedSchemaError, UserError
from agentgrammar.grammar import Grammar, ebnf, json_schema, regex, structural_tag

_CONTEXT: Final = 32  # characters on either side of the place


class Notation(StrEnum):
    SCHEMA = "schema"
    STRUCTURAL_TAG = "structural-tag"
    GBNF = "gbnf"
    REGEX = "regex"


_BY_SUFFIX: Final = {".gbnf": Notation.GBNF, ".ebnf": Notation.GBNF, ".regex": Notation.REGEX}


@dataclass(frozen=True, kw_only=True)
class Source:
    """What a grammar is made from: a file's text, or a Python object."""

    name: str
    content: Any
    notation: Notation
    lenient: bool
    any_order: bool

    @staticmethod
    def read(name: str, notation: Notation | None, *, lenient: bool, any_order: bool) -> "Source":
        if names_object(name) and not os.path.exists(name):
            content, notation = load_object(name, ""), notation or Notation.SCHEMA
        else:
            content = read_text(name).replace("\r\n", "\n")
            notation = notation or _notation_of(Path(name), content)
        if any_order and notation is not Notation.SCHEMA:
            raise UserError(f"--any-order is for a JSON Schema, and {name} is read as {notation}")
        return Source(
            name=name, content=content, notation=notation, lenient=lenient, any_order=any_order
        )

    def compile(self) -> Grammar:
        if isinstance(self.content, Grammar):
            return self.content
        try:
            match self.notation:
                case Notation.SCHEMA:
                    return json_schema(self.content, lenient=self.lenient, any_order=self.any_order)
                case Notation.STRUCTURAL_TAG:
                    return structural_tag(self.content, lenient=self.lenient)
                case Notation.GBNF:
                    return ebnf(self.content)
                case Notation.REGEX:
                    return regex(self.content.removesuffix("\n"))
        except GrammarError as error:
            relaxable = isinstance(error, UnsupportedSchemaError) and not self.lenient
            hint = "\n--lenient lists what can't be enforced, and goes on." if relaxable else ""
            raise GrammarError(f"{self.name} doesn't compile: {error}{hint}") from None


def check(source: Source, text: str | None, screen: Screen, *, exact: bool) -> Exit:
    grammar = source.compile()
    departure(grammar, "")  # which lowers its start, as a first mask would
    kind = "a Grammar" if isinstance(source.content, Grammar) else source.notation
    screen.entry("compiles", f"{source.name}, read as {kind}", "green")
    for gap in grammar.unenforced:
        screen.entry("relaxed", str(gap), "yellow")
    if text is None:
        return Exit.OK

    name, forms = "the text", {text: ""}
    if text == STDIN or os.path.exists(text):
        name = "standard input" if text == STDIN else text
        forms = {read_text(text): ""} if exact else _forms_of(read_text(text))
    departures = []
    for form, note in forms.items():
        if (found := departure(grammar, form)) is None:
            screen.entry("matches", name + note, "green")
            return Exit.OK
        departures.append(found)
    furthest = max(reversed(departures), key=lambda found: found.position)
    _show(furthest, name, expected_after(grammar, furthest.accepted), screen)
    if _only_order_is_wrong(source, list(forms)):
        screen.entry("note", "Keys must come as declared. It matches with --any-order.", "yellow")
    return Exit.FAILED


def _notation_of(path: Path, content: str) -> Notation:
    if notation := _BY_SUFFIX.get(path.suffix.lower()):
        return notation
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        meant_as_json = path.suffix.lower() == ".json" or content.lstrip().startswith("{")
        return Notation.SCHEMA if meant_as_json else Notation.GBNF
    is_tag = isinstance(value, dict) and (
        value.get("type") == "structural_tag" or {"structures", "triggers"} <= value.keys()
    )
    return Notation.STRUCTURAL_TAG if is_tag else Notation.SCHEMA


def _forms_of(saved: str) -> dict[str, str]:
    """A file as it is, and without what its editor may have added, each with a note on that."""
    unix = saved.replace("\r\n", "\n")
    forms = {saved: ""}
    forms.setdefault(unix, ", with CRLF read as LF")
    forms.setdefault(saved.rstrip("\r\n"), ", without its final line break")
    forms.setdefault(unix.rstrip("\n"), ", with CRLF read as LF and no final line break")
    return forms


def _show(found: Departure, name: str, expected: list[str], screen: Screen) -> None:
    line, column = found.position
    what = f"has {quoted(found.rest[0])}" if found.rest else "ends too soon"
    before = found.accepted.rpartition("\n")[2]
    after = found.rest.partition("\n")[0]
    before = ("..." * (len(before) > _CONTEXT) + before[-_CONTEXT:]).replace("\t", " ")
    after = after[:_CONTEXT] + "..." * (len(after) > _CONTEXT)
    caret = " " * cell_len(visible(before)) + "^"
    place = f"{name} {what} at line {line}, column {column}"
    screen.entry("mismatch", f"{place}\n{before}{after}\n{caret}", "red")
    if expected:
        *others, last = expected
        screen.entry("expected", f"{', '.join(others)} or {last}" if others else last, "cyan")


def _only_order_is_wrong(source: Source, forms: list[str]) -> bool:
    if source.notation is not Notation.SCHEMA or source.any_order:
        return False
    try:
        relaxed = replace(source, any_order=True).compile()
        return any(departure(relaxed, form) is None for form in forms)
    except GrammarError:
        return False
