"""The grammar of each type of format in a structural tag.

Free text and free tokens keep clear of the ends of the nearest tag around them, which are handed
down as `ends`. `dispatch` and `token_dispatch` don't, as in XGrammar.
"""

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from agentgrammar.grammar.builders import one_of, repeat, sequence
from agentgrammar.grammar.gbnf import ebnf
from agentgrammar.grammar.nodes import EMPTY, NOTHING, AnyToken, Grammar, Marker, Tag, Text, Token
from agentgrammar.grammar.regular import chars, regex
from agentgrammar.grammar.regular.free_text import limited_text, text_without
from agentgrammar.grammar.structural_tags.fields import Fields
from agentgrammar.grammar.structural_tags.limits import (
    CHARACTERS_PER_STEP,
    MAX_FORMAT_DEPTH,
    too_deep,
)
from agentgrammar.grammar.structural_tags.schemas import schema_format
from agentgrammar.grammar.triggered import text_dispatch, token_dispatch

_LONGEST_CHARACTER: Final = 4  # in bytes, and so in tokens
_SIMPLE_COUNTS: Final = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}


class _Ends(NamedTuple):
    strings: tuple[str, ...] = ()
    tokens: tuple[int | str, ...] = ()
    cost: int = 0
    """The steps for copying them into one format."""


class _Tag(NamedTuple):
    """`grammar` is the whole tag, `begin` included."""

    begin: str | Token
    grammar: Grammar
    fields: Fields


_NO_ENDS: Final = _Ends()


class Formats:
    """Builds the formats of one structural tag."""

    def __init__(self, *, lenient: bool) -> None:
        self._lenient = lenient
        self._depth = 0

    def grammar(self, fields: Fields, ends: _Ends = _NO_ENDS) -> Grammar:
        kind = fields.get("type", str)
        if kind not in _BUILDERS:
            raise fields.error("type", f"{kind[:40]!r} is none of {', '.join(_BUILDERS)}")
        self._depth += 1
        if self._depth > MAX_FORMAT_DEPTH:
            raise too_deep()
        fields.fuel.spend(ends.cost)
        grammar = _BUILDERS[kind](self, fields, ends)
        self._depth -= 1
        fields.check_all_read()
        return grammar

    def legacy(self, fields: Fields) -> Grammar:
        """One `triggered_tags` whose tags are `structures`, each with a JSON `schema`."""
        tags = []
        for structure in fields.children("structures"):
            begin, end = structure.get("begin", str), structure.get("end", str)
            content = schema_format(structure, "schema", lenient=self._lenient)
            structure.check_all_read()
            tags.append(_Tag(begin, _tag_node(begin, content, end), structure))
        return _triggered(fields, tags, ())

    def _const_string(self, fields: Fields, ends: _Ends) -> Grammar:
        return _marker(fields.get("value", str))

    def _json_schema(self, fields: Fields, ends: _Ends) -> Grammar:
        return schema_format(fields, "json_schema", lenient=self._lenient)

    def _regex(self, fields: Fields, ends: _Ends) -> Grammar:
        pattern = fields.get("pattern", str)
        with fields.blaming("pattern"), fields.fuel.metered():
            return regex(pattern)

    def _grammar(self, fields: Fields, ends: _Ends) -> Grammar:
        if fields.get("syntax", str, "ebnf") != "ebnf":
            raise fields.error("syntax", "only 'ebnf' is supported")
        rules = fields.get("grammar", str)
        with fields.blaming("grammar"), fields.fuel.metered():
            return ebnf(rules)

    def _any_text(self, fields: Fields, ends: _Ends) -> Grammar:
        excludes = (*fields.markers("excludes"), *ends.strings)
        max_tokens, max_chars = fields.bound("max_tokens"), fields.bound("max_chars")
        if max_chars is None:
            return Text(excludes, max_tokens=max_tokens)
        if max_tokens is not None and max_tokens < _LONGEST_CHARACTER * max_chars:
            with fields.blaming("max_chars"), fields.fuel.metered():
                return limited_text(excludes, max_chars, max_tokens)
        with fields.blaming("excludes"), fields.fuel.metered():
            return chars(text_without(excludes), "text", 0, max_chars)

    def _sequence(self, fields: Fields, ends: _Ends) -> Grammar:
        return sequence(*[self.grammar(part, ends) for part in fields.children("elements")])

    def _or(self, fields: Fields, ends: _Ends) -> Grammar:
        return one_of(*[self.grammar(part, ends) for part in fields.children("elements")])

    def _simple_repeat(self, fields: Fields, ends: _Ends) -> Grammar:
        content = self.grammar(fields.child("content"), ends)
        with fields.fuel.metered():
            return repeat(content, *_SIMPLE_COUNTS[fields.get("type", str)])

    def _repeat(self, fields: Fields, ends: _Ends) -> Grammar:
        content = self.grammar(fields.child("content"), ends)
        low = fields.get("min", int)
        high = None if fields.get("max", int) == -1 else fields.bound("max")
        with fields.blaming("min"), fields.fuel.metered():
            return repeat(content, low, high)

    def _tag(self, fields: Fields, ends: _Ends) -> Grammar:
        return self._read_tag(fields).grammar

    def _triggered_tags(self, fields: Fields, ends: _Ends) -> Grammar:
        excludes = (*fields.markers("excludes"), *ends.strings)
        return _triggered(fields, self._read_tags(fields), excludes)

    def _tags_with_separator(self, fields: Fields, ends: _Ends) -> Grammar:
        tags = one_of(*(tag.grammar for tag in self._read_tags(fields)))
        more = repeat(sequence(_marker(fields.get("separator", str)), tags))
        some = tags if fields.get("stop_after_first", bool, False) else sequence(tags, more)
        return some if fields.get("at_least_one", bool, False) else repeat(some, 0, 1)

    def _dispatch(self, fields: Fields, ends: _Ends) -> Grammar:
        rules = [(fields.marker(key, at), body) for at, key, body in self._rules(fields, ends)]
        tags = [Tag(trigger, body, "") for trigger, body in rules if body is not NOTHING]
        triggers = [trigger for trigger, _ in rules]
        loop = fields.get("loop", bool, True)
        with fields.fuel.metered():
            return text_dispatch(tags, triggers, fields.markers("excludes"), loop=loop)

    def _token(self, fields: Fields, ends: _Ends) -> Token:
        return Token(fields.token(fields.raw("token"), "token"))

    def _exclude_token(self, fields: Fields, ends: _Ends) -> Grammar:
        return AnyToken([*fields.tokens("exclude_tokens"), *ends.tokens])

    def _any_tokens(self, fields: Fields, ends: _Ends) -> Grammar:
        return repeat(self._exclude_token(fields, ends), 0, fields.bound("max_tokens"))

    def _token_triggered_tags(self, fields: Fields, ends: _Ends) -> Grammar:
        triggers = fields.tokens("trigger_tokens", required=True)
        tags = self._read_tags(fields)
        for tag in tags:
            if not isinstance(tag.begin, Token):
                raise tag.fields.error("begin", "must be a token; strings go in triggered_tags")
        # Only a vocabulary can tell whether an id and a spelling are the same token.
        begins = [tag.begin.token for tag in tags if isinstance(tag.begin, Token)]
        if len(set(map(type, begins + triggers))) == 1 and (orphans := {*begins} - {*triggers}):
            raise fields.error("trigger_tokens", f"lacks the begin {orphans.pop()!r} of a tag")
        unfree = dict.fromkeys([*triggers, *begins, *fields.tokens("exclude_tokens"), *ends.tokens])
        calls = one_of(*(tag.grammar for tag in tags))
        return _with_flags(fields, calls, lambda loop: token_dispatch(calls, unfree, loop=loop))

    def _token_dispatch(self, fields: Fields, ends: _Ends) -> Grammar:
        rules = [(fields.token(key, at), body) for at, key, body in self._rules(fields, ends)]
        calls = one_of(*(sequence(Token(trigger), body) for trigger, body in rules))
        unfree = [*(trigger for trigger, _ in rules), *fields.tokens("exclude_tokens")]
        return token_dispatch(calls, unfree, loop=fields.get("loop", bool, True))

    def _rules(self, fields: Fields, ends: _Ends) -> Iterator[tuple[str, object, Grammar]]:
        """The path of each rule's trigger, the trigger, and what must follow it."""
        for at, rule in fields.items("rules"):
            if not isinstance(rule, list | tuple) or len(rule) != 2:
                raise fields.error(at, "expected a pair of a trigger and a format")
            yield f"{at}/0", rule[0], self.grammar(fields.nested(rule[1], f"{at}/1"), ends)

    def _read_tags(self, fields: Fields) -> list[_Tag]:
        return [self._read_tag(tag) for tag in fields.children("tags")]

    def _read_tag(self, fields: Fields) -> _Tag:
        if fields.get("type", str, "tag") != "tag":
            raise fields.error("type", "must be 'tag' here")
        begin = self._delimiter(fields, "begin")
        options: list[str | Token]
        if isinstance(fields.raw("end"), list | tuple):
            options = [fields.checked(end, str, at) for at, end in fields.items("end")]
        else:
            options = [self._delimiter(fields, "end")]
        strings = tuple(end for end in options if isinstance(end, str) and end)
        tokens = tuple(end.token for end in options if isinstance(end, Token))
        ends = _Ends(
            strings, tokens, len(options) + len(repr((strings, tokens))) // CHARACTERS_PER_STEP
        )
        content = self.grammar(fields.child("content"), ends)
        fields.check_all_read()

        match options:
            case [str(end)]:
                pass
            case _:
                closings = (_marker(end) if isinstance(end, str) else end for end in options)
                content, end = sequence(content, one_of(*closings)), ""
        if isinstance(begin, Token):
            return _Tag(begin, sequence(begin, _tag_node("", content, end)), fields)
        return _Tag(begin, _tag_node(begin, content, end), fields)

    def _delimiter(self, fields: Fields, name: str) -> str | Token:
        if isinstance(fields.raw(name), str):
            return fields.get(name, str)
        inner = fields.child(name)
        if inner.get("type", str, "token") != "token":
            raise fields.error(name, "expected a string or a token format")
        token = self._token(inner, _NO_ENDS)
        inner.check_all_read()
        return token


def _marker(text: str) -> Grammar:
    return Marker(text) if text else EMPTY


def _tag_node(begin: str, content: Grammar, end: str) -> Grammar:
    return Tag(begin, content, end) if (begin or end) and content is not NOTHING else content


def _triggered(fields: Fields, all_tags: list[_Tag], excludes: tuple[str, ...]) -> Grammar:
    tags, triggers = _triggered_by_text(fields, all_tags)
    return _with_flags(
        fields,
        one_of(NOTHING, *tags),
        lambda loop: text_dispatch(tags, triggers, excludes, loop=loop),
    )


def _triggered_by_text(fields: Fields, tags: list[_Tag]) -> tuple[list[Tag], tuple[str, ...]]:
    """The tags that can match, and the triggers, once each of either has one of the other."""
    triggers = tuple(fields.markers("triggers", required=True))
    known = set(triggers)
    lengths = set(map(len, triggers))
    unused = set(triggers)
    fields.fuel.spend(len(tags) * len(lengths) // 4)
    for begin, _, tag_fields in tags:
        if not isinstance(begin, str):
            raise tag_fields.error("begin", "must be a string; tokens go in token_triggered_tags")
        own = known.intersection(begin[:length] for length in lengths)
        if not own:
            raise tag_fields.error("begin", f"{begin!r} starts with none of the triggers")
        unused -= own
    if unused:
        raise fields.error("triggers", f"{min(unused)!r} starts no tag")
    return [tag.grammar for tag in tags if isinstance(tag.grammar, Tag)], triggers


def _with_flags(fields: Fields, tags: Grammar, free: Callable[[bool], Grammar]) -> Grammar:
    """`at_least_one` makes the format start with a tag, and `stop_after_first` end with it."""
    loop = not fields.get("stop_after_first", bool, False)
    with fields.fuel.metered():
        if fields.get("at_least_one", bool, False):
            return sequence(tags, free(True)) if loop else tags
        return free(loop)


_BUILDERS: Final[dict[str, Callable[[Formats, Fields, _Ends], Grammar]]] = {
    "const_string": Formats._const_string,
    "json_schema": Formats._json_schema,
    "qwen_xml_parameter": Formats._json_schema,
    "any_text": Formats._any_text,
    "regex": Formats._regex,
    "grammar": Formats._grammar,
    "sequence": Formats._sequence,
    "or": Formats._or,
    **dict.fromkeys(_SIMPLE_COUNTS, Formats._simple_repeat),
    "repeat": Formats._repeat,
    "tag": Formats._tag,
    "triggered_tags": Formats._triggered_tags,
    "tags_with_separator": Formats._tags_with_separator,
    "dispatch": Formats._dispatch,
    "token": Formats._token,
    "exclude_token": Formats._exclude_token,
    "any_tokens": Formats._any_tokens,
    "token_triggered_tags": Formats._token_triggered_tags,
    "token_dispatch": Formats._token_dispatch,
}
