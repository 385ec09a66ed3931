"""Set operations and length bounds on automata, judged by brute force."""

import pytest

from agentgrammar.errors import LimitError
from agentgrammar.grammar.nodes import EMPTY, NOTHING, Chars
from agentgrammar.grammar.regular import (
    ANY_TEXT,
    accepts,
    chars,
    complement,
    determinize,
    from_strings,
    intersect,
    pattern_automaton,
    union,
)
from tests.grammar.sampling import all_texts, check_invariants, seeded
from tests.reference import matches

TEXTS = all_texts("abé", 4)


def whole(pattern):
    return pattern_automaton(pattern, search=False)


def random_table(rng):
    size = rng.randint(1, 6)
    moves = [
        {char: rng.randrange(size) for char in "abé" if rng.random() < 0.7} for _ in range(size)
    ]
    return moves, {state for state in range(size) if rng.random() < 0.4}


def automaton_of(moves, finals):
    def step(state):
        return [(ord(char), ord(char), target) for char, target in moves[state].items()]

    return determinize(0, step, finals.__contains__)


def language(automaton):
    return {text for text in TEXTS if accepts(automaton, text)}


def test_determinize_keeps_the_language_in_the_fewest_states():
    for rng in seeded(60):
        moves, finals = random_table(rng)

        def run(state, text, moves=moves):
            for char in text:
                state = None if state is None else moves[state].get(char)
            return state

        automaton = automaton_of(moves, finals)
        assert language(automaton) == {text for text in TEXTS if run(0, text) in finals}
        telling = all_texts("abé", len(moves) - 1)
        reached = {run(0, text) for text in telling}
        futures = {frozenset(t for t in telling if run(state, t) in finals) for state in reached}
        assert len(automaton.edges if automaton else ()) == len(futures - {frozenset()})


def test_operations_are_those_of_sets():
    for rng in seeded(100):
        a, b = automaton_of(*random_table(rng)), automaton_of(*random_table(rng))
        assert language(intersect(a, b)) == language(a) & language(b)
        assert language(union(a, b)) == language(a) | language(b)
        assert language(complement(a)) == set(TEXTS) - language(a)
        assert complement(union(a, b)) == intersect(complement(a), complement(b))
        assert union(a, complement(a)) == ANY_TEXT
        assert intersect(a, complement(a)) is None


def test_from_strings_accepts_just_those():
    for rng in seeded(30):
        strings = rng.sample(TEXTS, rng.randint(0, 20))
        assert language(from_strings(strings)) == set(strings)
    assert from_strings(["ab", "b", "b"]) == whole("a?b")


def test_no_edge_holds_a_surrogate():
    assert determinize(0, lambda _: [(0, 0x10FFFF, 0)], lambda _: True) == ANY_TEXT


def test_an_endless_transition_function_hits_the_limit():
    with pytest.raises(LimitError, match="MAX_AUTOMATON_STATES"):
        determinize(0, lambda state: [(97, 97, state + 1)], lambda _: True)


def test_length_bounds_are_exact_and_leave_no_dead_end():
    for rng in seeded(100):
        automaton = automaton_of(*random_table(rng))
        low, high = rng.randint(0, 4), rng.choice([None, 0, 1, 2, 3, 4])
        grammar = chars(automaton, "text", low, high)
        check_invariants(grammar)
        top = 4 if high is None else high
        expected = {text for text in language(automaton) if low <= len(text) <= top}
        for text in [*rng.sample(TEXTS, 15), *sorted(expected)[:5]]:
            assert matches(grammar, text) == (text in expected)
        if high is not None:
            assert (grammar is NOTHING) == (not expected)


def test_bounds_that_say_nothing_are_dropped():
    assert chars(whole("[ab]{2,3}"), "json", 2, 3) == Chars(whole("[ab]{2,3}"), "json")
    assert chars(whole("")) is EMPTY


def test_bounds_on_any_text_stay_counts():
    assert chars(ANY_TEXT, "json", 50_000, 250_000) == Chars(ANY_TEXT, "json", 50_000, 250_000)
