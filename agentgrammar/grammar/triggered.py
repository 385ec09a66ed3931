"""XGrammar's kinds of TagDispatch, which its EBNF and its structural tags both have.

Unlike `dispatch()`, these let several tags share a begin, may end right after their first tag, and
may be triggered by tokens. The callers check the arguments.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from agentgrammar.grammar.builders import one_of, repeat, sequence
from agentgrammar.grammar.nodes import NOTHING, AnyToken, Dispatch, Grammar, Marker, Tag, Text
from agentgrammar.grammar.regular import chars
from agentgrammar.grammar.regular.free_text import text_without
from agentgrammar.grammar.regular.fuel import Fuel


def text_dispatch(
    tags: Iterable[Tag],
    triggers: Iterable[str],
    excludes: Iterable[str],
    *,
    loop: bool,
    fuel: Fuel | None = None,
) -> Grammar:
    """Free text in which a trigger commits to one of its tags. Unless `loop`, that ends it."""
    triggers = tuple(sorted(set(triggers)))
    excludes = tuple(excludes)
    merged = _one_for_each_begin(tags)
    if loop and merged:
        return Dispatch(merged, triggers, Text(excludes))
    ending_in_tags = _up_to_a_tag(merged, triggers, excludes, fuel or Fuel())
    return one_of(Text(excludes + triggers), *ending_in_tags)


def token_dispatch(tags: Grammar, unfree: Iterable[int | str], *, loop: bool) -> Grammar:
    """Any tokens but the `unfree`, around `tags`, each of which starts with one of those."""
    free = AnyToken(unfree)
    return repeat(one_of(free, tags)) if loop else sequence(repeat(free), repeat(tags, 0, 1))


def _one_for_each_begin(tags: Iterable[Tag]) -> tuple[Tag, ...]:
    by_begin = defaultdict(list)
    for tag in tags:
        if tag.content is not NOTHING:
            by_begin[tag.begin].append(tag)
    return tuple(
        Tag(begin, one_of(*(sequence(tag.content, Marker(tag.end)) for tag in alike)), "")
        if len(alike) > 1
        else alike[0]
        for begin, alike in by_begin.items()
    )


def _up_to_a_tag(
    all_tags: tuple[Tag, ...], triggers: tuple[str, ...], excludes: tuple[str, ...], fuel: Fuel
) -> list[Grammar]:
    """The leftmost trigger wins, so the text can't end in the start of one that its tag completes.

    Triggers seldom overlap like that, and all those that don't share one stretch of text.
    """
    known, lengths = set(triggers), sorted(set(map(len, triggers)))
    fuel.spend(sum(len(trigger) * (8 + len(trigger) // 16) for trigger in triggers))
    fuel.spend(len(all_tags) * len(lengths))
    by_trigger: dict[str, list[Tag]] = defaultdict(list)
    for tag in all_tags:
        shortest = next(tag.begin[:end] for end in lengths if tag.begin[:end] in known)
        by_trigger[shortest].append(tag)
    starts_by_rest = defaultdict(set)
    for trigger in triggers:
        for cut in range(1, len(trigger)):
            starts_by_rest[trigger[cut:]].add(trigger[:cut])
    by_endings: dict[frozenset[str], list[Tag]] = defaultdict(list)
    for trigger, tags in by_trigger.items():
        starts = [starts_by_rest.get(trigger[: cut + 1], ()) for cut in range(len(trigger))]
        fuel.spend(sum(map(len, starts)))
        by_endings[frozenset(chain(*starts))] += tags
    banned = excludes + triggers

    def text_before(endings: frozenset[str]) -> Grammar:
        return chars(text_without(banned, endings, fuel)) if endings else Text(banned)

    return [sequence(text_before(endings), one_of(*tags)) for endings, tags in by_endings.items()]
