"""The parser of GBNF: from lexemes to one expression for each rule, with `root` first.

A line break means nothing: a rule goes on until the next `name ::=`. XGrammar's macros are read
here and built in `macros`.
"""

import re
from typing import Final, NamedTuple

from agentgrammar.errors import GrammarError, LimitError
from agentgrammar.grammar.gbnf.lexer import Lexeme, Source
from agentgrammar.grammar.gbnf.linking import Use
from agentgrammar.grammar.gbnf.macros import MACROS, Value, expand
from agentgrammar.grammar.nodes import AnyToken, Token
from agentgrammar.grammar.regular.expressions import (
    ANY_CHAR,
    Embedded,
    Expression,
    any_of,
    concat,
    either,
    loop,
    word,
)
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.syntax import (
    MAX_GROUP_DEPTH,
    SIMPLE_COUNTS,
    parse_bounds,
    parse_count,
)

_COUNT: Final = re.compile(r"\{\s*+(?:([0-9]+)\s*|([0-9]*)\s*,\s*+(?:([0-9]*)|-1)\s*)\}")
_TOKEN_ID: Final = re.compile(r"<\[([0-9]+)\]>")
_ENDS_SEQUENCE: Final = ("|", ")", "head", "end")
# With the work that each causes later, so that a grammar too large is refused before most of it.
_COSTS: Final = {"head": 300, "name": 40, "class": 40, "token": 40, "|": 4}
_USUAL_COST: Final = 16


class Definition(NamedTuple):
    body: Expression
    offset: int


def parse(source: Source, fuel: Fuel) -> list[Definition]:
    return _Parser(source, fuel).rules()


class _Parser:
    def __init__(self, source: Source, fuel: Fuel) -> None:
        self._source = source
        self._lexemes = source.lexemes()
        self._next = next(self._lexemes)
        self._uses = {"root": Use(0)}
        self._first_mentions: dict[str, int] = {}
        self._depth = 0
        self._fuel = fuel

    def rules(self) -> list[Definition]:
        defined: dict[str, Definition] = {}
        while self._next.kind != "end":
            head = self._expect("head", "a rule, as in `name ::= ...`")
            name, _, options = head.text.partition("[")
            if options:
                raise self._error(f"rule options ([{options}) are not supported", head)
            if name in defined:
                first = self._source.where(defined[name].offset)
                raise self._error(f"{name!r} is already defined, at {first}", head)
            self._expect("::=", "'::='")
            self._use(name, head.offset)
            defined[name] = Definition(self._alternatives(), head.offset)
            if self._next.kind == ")":
                raise self._error("this ')' closes no group", self._next)
        for name, offset in self._first_mentions.items():
            if name not in defined:
                raise self._source.error(f"the rule {name!r} is not defined", offset)
        if "root" not in defined:
            raise self._source.error("there is no rule named 'root' to start from", 0)
        return [defined[name] for name in self._uses]

    def _alternatives(self) -> Expression:
        options = [self._sequence()]
        while self._skip("|"):
            options.append(self._sequence())
        return either(options)

    def _sequence(self) -> Expression:
        parts = []
        while self._next.kind not in _ENDS_SEQUENCE:
            part = self._element(self._take())
            while self._next.kind == "count" or self._next.kind in SIMPLE_COUNTS:
                count = self._take()
                part = loop(part, *self._bounds(count))
                self._check_depth(part.depth // 3, count)  # a group adds up to three levels
            parts.append(part)
        return concat(parts)

    def _element(self, lexeme: Lexeme) -> Expression:
        match lexeme.kind:
            case "literal":
                return word(self._source.literal(lexeme))
            case "class":
                self._fuel.spend(8 * len(lexeme.text))
                return any_of(self._source.character_class(lexeme))
            case ".":
                return ANY_CHAR
            case "token":
                spelling = lexeme.text.removeprefix("!")
                number = _TOKEN_ID.fullmatch(spelling)
                token = parse_count(number[1]) if number else self._spelling(spelling, lexeme)
                return Embedded(AnyToken([token]) if lexeme.text[0] == "!" else Token(token))
            case "name" if lexeme.text in MACROS and self._next.kind == "(":
                return self._macro(lexeme)
            case "name":
                return self._use(lexeme.text, lexeme.offset)
            case "(":
                return self._group(lexeme)
            case "count" | "*" | "+" | "?":
                raise self._error(f"{lexeme.text!r} has nothing to repeat", lexeme)
        raise self._error(f"unexpected {lexeme.text!r}", lexeme)

    def _group(self, opening: Lexeme) -> Expression:
        is_hint = self._skip("=")
        self._depth += 1
        self._check_depth(self._depth, opening)
        body = self._alternatives()
        self._depth -= 1
        if not self._skip(")"):
            raise self._error("this '(' is never closed", opening)
        if not is_hint:
            return body
        # XGrammar ends a rule with `(= ...)` to say what always follows it, which changes no match.
        if self._next.kind not in ("head", "end"):
            raise self._error("a lookahead hint must end its rule", opening)
        return word("")

    def _bounds(self, count: Lexeme) -> tuple[int, int | None]:
        if count.kind in SIMPLE_COUNTS:
            return SIMPLE_COUNTS[count.kind]
        found = _COUNT.fullmatch(count.text)
        if found is None:
            raise self._error("a count is written {n}, {n,} or {n,m}", count)
        low, high = parse_bounds(*found.groups())
        if high is not None and low > high:
            raise self._error(f"the count {count.text} is out of order", count)
        return low, high

    def _macro(self, name: Lexeme) -> Expression:
        arguments, options = self._arguments(self._take())
        try:
            expression = expand(name.text, arguments, options, self._fuel)
        except LimitError:
            raise
        except GrammarError as error:
            raise self._error(f"in {name.text}(): {error}", name) from None
        self._check_depth(self._depth + expression.depth // 3, name)
        return expression

    def _arguments(self, opening: Lexeme) -> tuple[list[Value], dict[str, Value]]:
        self._depth += 1
        self._check_depth(self._depth, opening)
        arguments, options = [], {}
        while not self._skip(")"):
            lexeme = self._take()
            if lexeme.kind == "name" and self._skip("="):
                options[lexeme.text] = self._value(self._take())
            else:
                arguments.append(self._value(lexeme))
            if self._next.kind != ")":
                self._expect(",", "',' or ')'")
        self._depth -= 1
        return arguments, options

    def _value(self, lexeme: Lexeme) -> Value:
        match lexeme.kind:
            case "literal":
                return self._source.literal(lexeme)
            case "name" if lexeme.text in ("true", "false"):
                return lexeme.text == "true"
            case "name" if lexeme.text.isdigit():
                return parse_count(lexeme.text)
            case "name":
                return self._use(lexeme.text, lexeme.offset)
            case "(":
                items, options = self._arguments(lexeme)
                if not options:
                    return items
        raise self._error("expected a literal, a number, a rule or a list of them", lexeme)

    def _spelling(self, text: str, lexeme: Lexeme) -> str:
        if any("\ud800" <= char <= "\udfff" for char in text):
            raise self._error("this token's name holds a lone surrogate", lexeme)
        return text

    def _use(self, name: str, offset: int) -> Use:
        self._first_mentions.setdefault(name, offset)
        if name not in self._uses:
            self._uses[name] = Use(len(self._uses))
        return self._uses[name]

    def _take(self) -> Lexeme:
        taken = self._next
        self._fuel.spend(_COSTS.get(taken.kind, _USUAL_COST))
        self._next = next(self._lexemes, taken)
        return taken

    def _skip(self, kind: str) -> bool:
        found = self._next.kind == kind
        if found:
            self._take()
        return found

    def _expect(self, kind: str, description: str) -> Lexeme:
        if self._next.kind != kind:
            found = repr(self._next.text[:40]) if self._next.text else "the end"
            raise self._error(f"expected {description}, not {found}", self._next)
        return self._take()

    def _check_depth(self, depth: int, lexeme: Lexeme) -> None:
        if depth > MAX_GROUP_DEPTH:
            raise LimitError(
                f"{self._source.where(lexeme.offset)}: groups nest deeper than the limit "
                f"MAX_GROUP_DEPTH ({MAX_GROUP_DEPTH})"
            )

    def _error(self, cause: str, lexeme: Lexeme) -> GrammarError:
        return self._source.error(cause, lexeme.offset)
