"""XGrammar's additions to GBNF that look like calls: `TagDispatch(("<a>", body), excludes=())`."""

from typing import Final, TypeAlias, TypeVar

from agentgrammar.errors import GrammarError
from agentgrammar.grammar.builders import one_of, sequence
from agentgrammar.grammar.checks import checked_markers
from agentgrammar.grammar.gbnf.linking import Macro, Use
from agentgrammar.grammar.nodes import NOTHING, AnyToken, Tag, Token
from agentgrammar.grammar.regular.anchors import whole_text
from agentgrammar.grammar.regular.expressions import ASSERTS, NEVER, Embedded, Expression, Machine
from agentgrammar.grammar.regular.fuel import Fuel
from agentgrammar.grammar.regular.subsets import automaton_of
from agentgrammar.grammar.regular.syntax import parse
from agentgrammar.grammar.triggered import text_dispatch, token_dispatch

Value: TypeAlias = str | int | Use | list["Value"]
_Trigger = TypeVar("_Trigger", str, int)

MACROS: Final = ("TagDispatch", "TokenTagDispatch", "Token", "ExcludeToken", "Regex")


def expand(name: str, arguments: list[Value], options: dict[str, Value], fuel: Fuel) -> Expression:
    known = {"excludes", "loop_after_dispatch"} if name.endswith("Dispatch") else set()
    if unknown := options.keys() - known:
        raise GrammarError(f"the option {min(unknown)!r} is not supported")
    match name, arguments:
        case "Regex", [str(pattern)]:
            expression = whole_text(parse(pattern, fuel), search=False)
            if not expression.holds & ASSERTS:
                return expression
            automaton = automaton_of(expression, fuel)
            return Machine(automaton) if automaton else NEVER
        case "Regex", _:
            raise GrammarError("expected one pattern, as a literal")
        case "Token", []:
            raise GrammarError("expected at least one token id")
        case "Token", _:
            return Embedded(one_of(*map(Token, _list_of(int, arguments))))
        case "ExcludeToken", _:
            return Embedded(AnyToken(_list_of(int, arguments)))

    loop = options.get("loop_after_dispatch", True)
    if not isinstance(loop, bool):
        raise GrammarError("loop_after_dispatch is true or false")
    excludes = options.get("excludes", [])
    if name == "TagDispatch":
        pairs = _pairs(str, arguments)
        triggers = checked_markers([trigger for trigger, _ in pairs], "the list of triggers")
        tags = [Tag(trigger, use.grammar, "") for trigger, use in pairs]
        banned = checked_markers(_list_of(str, excludes), "excludes")
        dispatch = text_dispatch(tags, triggers, banned, loop=loop, fuel=fuel)
        return Macro(dispatch, [use for _, use in pairs])
    id_pairs = _pairs(int, arguments)
    calls = one_of(NOTHING, *(sequence(Token(token), use.grammar) for token, use in id_pairs))
    unfree = [*(token for token, _ in id_pairs), *_list_of(int, excludes)]
    return Macro(token_dispatch(calls, unfree, loop=loop), [use for _, use in id_pairs])


def _list_of(kind: type[_Trigger], values: Value) -> list[_Trigger]:
    if isinstance(values, list):
        fitting = [value for value in values if type(value) is kind]
        if len(fitting) == len(values):
            return fitting
    raise GrammarError(f"expected a list of {'literals' if kind is str else 'token ids'}")


def _pairs(kind: type[_Trigger], arguments: list[Value]) -> list[tuple[_Trigger, Use]]:
    pairs = []
    for argument in arguments:
        match argument:
            case [trigger, Use() as use] if type(trigger) is kind:
                pairs.append((trigger, use))
            case _:
                raise GrammarError(f"expected ({'literal' if kind is str else 'token id'}, rule)")
    return pairs
