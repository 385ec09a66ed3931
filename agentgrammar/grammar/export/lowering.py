"""From any `Grammar` to plain rules. Markers go by their spelling, as they do on a server."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Final

from agentgrammar.errors import GrammarError
from agentgrammar.grammar import nodes
from agentgrammar.grammar.builders import as_grammar
from agentgrammar.grammar.export.characters import Leaf, without_banned
from agentgrammar.grammar.export.expressions import (
    EMPTY,
    Expression,
    Literal,
    OtherToken,
    RuleRef,
    TokenId,
    concat,
    count,
    either,
)
from agentgrammar.grammar.export.ruleset import Ruleset, TextRule
from agentgrammar.grammar.nodes import Grammar
from agentgrammar.grammar.regular import ANY_TEXT
from agentgrammar.grammar.regular.free_text import text_without
from agentgrammar.grammar.regular.memo import memoised
from agentgrammar.grammar.schema import json_schema
from agentgrammar.grammar.schema.layout import layout_of

MAX_FAMILY_RULES: Final = 1500
"""How many rules may list the sets of an array's unique items, or of an object's unordered keys."""

_JSON_TYPES: Final = ("string", "number", "integer", "boolean")


def lower(grammar: Grammar | str, *, for_xgrammar: bool) -> Ruleset:
    root = as_grammar(grammar)
    if root == nodes.NOTHING:
        raise GrammarError("the grammar matches no text at all")
    rules = _Lowering(for_xgrammar).run(root)
    rules.inline()
    return rules


class _Lowering:
    """Each node becomes a rule, from a work list, so no depth of grammar overflows the stack."""

    def __init__(self, for_xgrammar: bool) -> None:
        self._for_xgrammar = for_xgrammar
        self._rules = Ruleset()
        self._calls: dict[Grammar, RuleRef] = {}
        self._texts: dict[tuple[TextRule, frozenset[str]], RuleRef] = {}
        self._pending: list[tuple[Grammar, RuleRef, tuple[str, ...]]] = []
        self._labels: tuple[str, ...] = ()  # the nearest few above the node in hand

    @property
    def _place(self) -> str:
        return "/".join(self._labels) or "root"

    def run(self, root: Grammar) -> Ruleset:
        top = self._rules.reserve("root")
        self._rules.bodies[top.rule] = self._call(root)
        while self._pending:
            node, call, self._labels = self._pending.pop()
            self._rules.bodies[call.rule] = self._body(node)
        return self._rules

    def _call(self, node: Grammar | str) -> Expression:
        while isinstance(node, nodes.Relaxed):
            node = node.body
        match node:
            case str(text) | nodes.Exact(text=text) | nodes.Marker(text=text):
                return Literal(text)
            case nodes.Text():
                return self._text(node, (), _overlaps(node.until, [node.until]))
        if node not in self._calls:
            label = node.label if isinstance(node, nodes.Labelled) else None
            self._calls[node] = self._rules.reserve(label or _familiar_names().get(node))
            labels = (*self._labels[-2:], label) if label else self._labels
            self._pending.append((node, self._calls[node], labels))
        return self._calls[node]

    def _body(self, node: Grammar) -> Expression:
        match node:
            case nodes.Choice():
                return either(map(Literal, sorted(node.strings)))
            case nodes.Chars() | nodes.Except():
                return self._leaf(node, EMPTY)
            case nodes.Sequence(
                children=(first, nodes.Chars() | nodes.Except() as leaf, nodes.Exact(text=closing))
            ):
                return concat(self._call(first), self._leaf(leaf, Literal(closing)))
            case nodes.Token(token=token):
                return Literal(token) if isinstance(token, str) else TokenId(token)
            case nodes.AnyToken():
                return OtherToken(node.excludes)
            case nodes.Sequence() | nodes.Labelled():
                return concat(*map(self._call, node.children))
            case nodes.OneOf():
                return either(map(self._call, node.children))
            case nodes.Repeat():
                return count(self._call(node.body), node.min, node.max)
            case nodes.Network():
                arcs = [(a, concat(*map(self._call, parts)), b) for a, parts, b in node.arcs]
                return self._rules.paths(arcs, [1])
            case nodes.Rule():
                return self._rule(node)
            case nodes.Tag():
                return concat(Literal(node.begin), self._call(node.content), Literal(node.end))
            case nodes.Dispatch():
                return self._dispatch(node)
        raise GrammarError(f"a {type(node).__name__} can't be exported")

    def _leaf(self, node: nodes.Chars | nodes.Except, closing: Expression) -> Expression:
        chars = without_banned(node) if isinstance(node, nodes.Except) else node
        leaf = Leaf(self._rules, chars, closing, self._place, for_xgrammar=self._for_xgrammar)
        return leaf.expression()

    def _rule(self, node: nodes.Rule) -> Expression:
        if node.outline is None or not _is_vast(node):
            return self._call(node.body())
        outline = node.outline()
        gaps = outline.keywords if isinstance(outline, nodes.Relaxed) else ()
        self._rules.unenforced += [nodes.Unenforced(self._place, str(gap)) for gap in gaps]
        return self._call(outline)

    def _dispatch(self, node: nodes.Dispatch) -> Expression:
        last = self._text(node.text, node.triggers, _overlaps(node.text.until, [node.text.until]))
        by_trigger = defaultdict(list)
        for tag in node.tags:
            by_trigger[min(filter(tag.begin.startswith, node.triggers), key=len)].append(tag)
        # The leftmost trigger wins, which limits how the text before a tag may end.
        by_text: dict[Expression, list[Expression]] = defaultdict(list)
        for trigger, tags in by_trigger.items():
            text = self._text(node.text, node.triggers, _overlaps(trigger, node.triggers))
            by_text[text] += map(self._call, tags)
        tagged = {text: self._rules.add(either(tags), node.label) for text, tags in by_text.items()}
        if list(tagged) == [last]:  # in this form a server follows one stretch of text, not two
            return concat(last, count(concat(tagged[last], last), node.min_tags, node.max_tags))
        stretch = either(concat(text, tags) for text, tags in tagged.items())
        return concat(count(stretch, node.min_tags, node.max_tags), last)

    def _text(
        self, node: nodes.Text, triggers: Iterable[str], endings: frozenset[str]
    ) -> Expression:
        if node.max_tokens == 0:
            return EMPTY
        excludes = tuple(sorted({*node.excludes, *triggers, node.until or ""} - {""}))
        place = "" if node.max_tokens is None else self._place
        text = TextRule(excludes, node.max_tokens, place)
        if (text, endings) not in self._texts:
            call = self._texts[text, endings] = self._rules.reserve("text")
            self._rules.bodies[call.rule] = self._call(_text_leaf(excludes, endings))
            if not endings:
                self._rules.texts[call.rule] = text
            elif text.budget is not None:
                self._rules.unenforced.append(text.uncounted_budget())
        return self._texts[text, endings]


def _is_vast(first: nodes.Rule) -> bool:
    family, seen = [first], {first}
    for rule in family:
        for part in rule.body().children:
            is_new_kin = part.children[:1] == first.children[:1] and part not in seen
            if isinstance(part, nodes.Rule) and is_new_kin:
                seen.add(part)
                family.append(part)
        if len(family) > MAX_FAMILY_RULES:
            return True
    return False


def _overlaps(following: str | None, words: Iterable[str | None]) -> frozenset[str]:
    """The endings of a text after which `following` would complete one of `words` early."""
    return frozenset(
        word[:cut]
        for word in filter(None, words)
        for cut in range(1, len(word))
        if following and following.startswith(word[cut:])
    )


@memoised
def _text_leaf(excludes: tuple[str, ...], endings: frozenset[str]) -> nodes.Chars:
    automaton = text_without(excludes, endings) if excludes else ANY_TEXT
    assert automaton is not None  # the empty text holds nothing, and ends in nothing
    return nodes.Chars(automaton)


@cache
def _familiar_names() -> dict[Grammar, str]:
    names = {json_schema({"type": name}): name for name in _JSON_TYPES}
    return names | {as_grammar(layout_of("flexible").pad[0]): "ws", json_schema(True): "value"}
