"""Writes rules in the GBNF that llama.cpp and XGrammar both read.

Only escapes that every build of both knows are used. `\\x` is not one: they disagree on its length.
"""

import re
from collections import Counter
from typing import Final

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.export.expressions import (
    CharClass,
    Concat,
    Count,
    Either,
    Expression,
    Literal,
    OtherToken,
    RuleRef,
    TokenId,
    callees,
)
from agentgrammar.grammar.export.ruleset import Ruleset
from agentgrammar.grammar.regular.charsets import Charset, negate

_WIDTH: Final = 100
_CONTROLS: Final = {"\n": "\\n", "\r": "\\r", "\t": "\\t", "\\": "\\\\"}
_IN_LITERAL: Final = {**_CONTROLS, '"': '\\"'}
_IN_CLASS: Final = {**_CONTROLS, "[": "\\[", "]": "\\]", "-": "\\u002D", "^": "\\u005E"}
_SIGNS: Final = {(0, 1): "?", (0, None): "*", (1, None): "+"}
_TOKEN_NAME: Final = re.compile(r"<[^\[>\s][^>\s]*>")
_RESERVED: Final = ("true", "false")  # in XGrammar


def write_rules(rules: Ruleset, root: Expression) -> str:
    """`root` and the rules that it uses. The outline comes first, and the details after it."""
    names: dict[int, str] = {}
    taken = Counter(["root", *_RESERVED])
    queue = [(root, "root", "root", "")]
    lines: list[tuple[bool, str]] = []
    for body, name, family, comment in queue:
        for rule in callees(body):
            if rule not in names:
                own = _identifier(rules.names[rule]) if rule in rules.names else family
                names[rule] = _unique(own, taken)
                meaning = rules.bodies[rule]
                if isinstance(meaning, RuleRef) and _is_unnamed(rules, names, meaning.rule):
                    names[meaning.rule] = names[rule]  # one name for a rule and its alias
                    meaning = rules.bodies[meaning.rule]
                queue.append((meaning, names[rule], own, _comment(rules, rule)))
        lines.append((family in ("text", "escape"), comment + _definition(name, body, names)))
    return "".join(line + "\n" for _, line in sorted(lines, key=lambda line: line[0]))


def _is_unnamed(rules: Ruleset, names: dict[int, str], rule: int) -> bool:
    return rule not in names and rule not in rules.names


def _identifier(label: str) -> str:
    name = "-".join(re.findall("[A-Za-z0-9]+", label))[:60].lower()
    return name if name[:1].isalpha() else f"rule-{name}".rstrip("-")


def _unique(name: str, taken: Counter[str]) -> str:
    candidate = name
    while taken[candidate]:
        taken[name] += 1
        candidate = f"{name}-{taken[name]}"
    taken[candidate] = 1
    return candidate


def _comment(rules: Ruleset, rule: int) -> str:
    text = rules.texts.get(rule)
    if text is None or not text.excludes:
        return ""
    return f"# Any text without {', '.join(map(_literal, text.excludes))}\n"


def _definition(name: str, body: Expression, names: dict[int, str]) -> str:
    if not isinstance(body, Either):
        return f"{name} ::= {_written(body, names)}"
    options = [_written(option, names) for option in body.options]
    line = f"{name} ::= {' | '.join(options)}"
    # To llama.cpp a line break ends the rule, unless it follows a bar.
    return line if len(line) <= _WIDTH else f"{name} ::= " + " |\n    ".join(options)


def _written(expression: Expression, names: dict[int, str]) -> str:
    def item(part: Expression, *grouped: type) -> str:
        text = _written(part, names)
        return f"({text})" if isinstance(part, grouped) else text

    match expression:
        case Literal(text):
            return _literal(text)
        case CharClass(members):
            return _char_class(members)
        case RuleRef(rule):
            return names[rule]
        case Concat(parts):
            return " ".join(item(part, Either) for part in parts)
        case Either(options):
            return " | ".join(map(item, options))
        case Count(body, least, most):
            bounds = str(least) if least == most else f"{least},{'' if most is None else most}"
            return item(body, Concat, Either, Count) + _SIGNS.get((least, most), f"{{{bounds}}}")
        case TokenId(token):
            return f"<[{token}]>"
        case OtherToken([int(token)]):
            return f"!<[{token}]>"
        case OtherToken([str(name)]) if _TOKEN_NAME.fullmatch(name) and name.isprintable():
            return f"!{name}"
    raise GrammarError(
        f"GBNF can't say 'any token but {list(expression.excludes)}': it excludes exactly one, "
        "by its id or by a name in angle brackets"
    )


def _literal(text: str) -> str:
    return '"' + "".join(_character(char, _IN_LITERAL) for char in text) + '"'


def _char_class(members: Charset) -> str:
    others = negate(members)
    # XGrammar misreads a negated class that lists more than ASCII.
    negated = bool(others) and others[-1][1] < 0x80
    spans = (
        _character(chr(first), _IN_CLASS)
        + ("-" if last > first + 1 else "")
        + (_character(chr(last), _IN_CLASS) if last > first else "")
        for first, last in (others if negated else members)
    )
    return f"[{'^' * negated}{''.join(spans)}]"


def _character(char: str, escapes: dict[str, str]) -> str:
    if char in escapes or char.isprintable():
        return escapes.get(char, char)
    return f"\\u{ord(char):04X}" if char <= "\uffff" else f"\\U{ord(char):08X}"
