"""Builders for values that have JSON's structure in another spelling, at every depth.

Only strings, keys and the three words differ. All else about a schema is `Builder`'s work.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache
from typing import Final

from agentgrammar.grammar.arguments.strings import (
    python_spellings,
    python_string,
    raw_string,
    single_quoted,
    text_before,
)
from agentgrammar.grammar.automaton import Automaton
from agentgrammar.grammar.builders import sequence
from agentgrammar.grammar.nodes import NOTHING, Exact, Grammar, Marker
from agentgrammar.grammar.regular import (
    accepts,
    chars,
    complement,
    from_strings,
    intersect,
    pattern_automaton,
)
from agentgrammar.grammar.schema.build import Builder
from agentgrammar.grammar.schema.cases import Case, ObjectCase, Schema, StringCase, WordCase
from agentgrammar.grammar.schema.layout import Layout, either, texts
from agentgrammar.grammar.schema.normalise import Normaliser
from agentgrammar.grammar.schema.objects import object_grammar

PYTHON_WORDS: Final = {"true": "True", "false": "False", "null": "None"}


class Spelling(ABC):
    """How one notation writes strings, keys and words. It serves one builder."""

    def __init__(self, builder: Builder) -> None:
        self._builder: Final = builder
        self.layout: Final = builder.layout

    def value(self, schema: Schema) -> Grammar:
        return self._builder.value(schema)

    def other_key(self, language: Automaton, declared: list[str], lengths: StringCase) -> Grammar:
        with self._builder.budget.metered():
            return self._any_key(intersect(language, complement(from_strings(declared))), lengths)

    @abstractmethod
    def key(self, name: str, /) -> Grammar: ...

    @abstractmethod
    def string(self, case: StringCase) -> Grammar: ...

    @abstractmethod
    def words(self, words: Iterable[str]) -> Grammar: ...

    @abstractmethod
    def _any_key(self, language: Automaton | None, lengths: StringCase) -> Grammar: ...


class LiteralBuilder(Builder):
    """With no `spelling` it writes JSON. With an `order`, declared keys are sorted by it."""

    def __init__(
        self,
        normaliser: Normaliser,
        layout: Layout,
        *,
        lenient: bool,
        any_order: bool = False,
        closed: bool = False,
        spelling: Callable[[Builder], Spelling] | None = None,
        order: Callable[[str], str] | None = None,
    ) -> None:
        ready: dict[Schema, Grammar] | None = {} if spelling else None
        super().__init__(
            normaliser, layout, lenient=lenient, any_order=any_order, closed=closed, ready=ready
        )
        self._spelling = spelling(self) if spelling else None
        self._order = order

    def as_built(self, case: ObjectCase) -> ObjectCase:
        case = super().as_built(case)
        if self._order is None:
            return case
        keys = sorted(dict.fromkeys((*case.properties, *case.required)), key=self._order)
        return case._replace(properties={key: self.algebra.value_of(case, key) for key in keys})

    def _case(self, case: Case) -> Grammar:
        if self._spelling and isinstance(case, ObjectCase):
            grammar = object_grammar(self.as_built(case), self, self._spelling)
        elif self._spelling and isinstance(case, StringCase):
            grammar = self._spelling.string(case)
        elif self._spelling and isinstance(case, WordCase):
            grammar = self._spelling.words(case.values)
        else:
            return super()._case(case)
        return with_gaps_noted(case, grammar, self)


def with_gaps_noted(case: Case, grammar: Grammar, builder: Builder) -> Grammar:
    """`grammar`, once what it can't enforce of `case` has been refused or noted."""
    if grammar is not NOTHING:
        for gap in case.gaps:
            builder.relax(gap)
    return grammar


class PythonSpelling(Spelling):
    """JSON, and also Python's words and single quotes. Templates mix the two freely."""

    def key(self, name: str, /) -> Grammar:
        return texts(python_spellings(name))

    def string(self, case: StringCase) -> Grammar:
        return python_string(case, self._builder)

    def words(self, words: Iterable[str]) -> Grammar:
        return texts(one for word in words for one in (word, PYTHON_WORDS[word]))

    def _any_key(self, language: Automaton | None, lengths: StringCase) -> Grammar:
        as_json = sequence('"', chars(language, "json", lengths.min, lengths.max), '"')
        return either([as_json, single_quoted(language, lengths)])


class GemmaSpelling(Spelling):
    """A string is raw text between two of `quote`, and so is a key that can't go bare.

    The text can't hold even the spelling of `quote`, so it needs no tokens to be read back.
    """

    def __init__(self, builder: Builder, quote: str) -> None:
        super().__init__(builder)
        self._quote = quote

    def key(self, name: str, /) -> Grammar:
        if accepts(_bare_keys(), name):
            return Exact(name)
        return self._quoted(Exact(name))

    def string(self, case: StringCase) -> Grammar:
        return self._quoted(raw_string(case, self._builder, text_before(self._quote)))

    def words(self, words: Iterable[str]) -> Grammar:
        """Gemma's first templates write `None`."""
        return texts([*words, *(["None"] if "null" in words else [])])

    def _any_key(self, language: Automaton | None, lengths: StringCase) -> Grammar:
        bare, quoted = (
            chars(intersect(language, writable), "text", lengths.min, lengths.max)
            for writable in (_bare_keys(), text_before(self._quote))
        )
        return either([bare, self._quoted(quoted)])

    def _quoted(self, text: Grammar) -> Grammar:
        return sequence(Marker(self._quote), text, Marker(self._quote))


@cache
def _bare_keys() -> Automaton | None:
    return pattern_automaton(r"[^\s:{}<]([^:{}<]*[^\s:{}<])?", search=False)
