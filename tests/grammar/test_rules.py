"""Tying recursive definitions: their meaning, their pruning and their identity."""

from agentgrammar.grammar import dispatch, literal, one_of, repeat, sequence, tag, token
from agentgrammar.grammar.nodes import (
    NAMES_TOKENS,
    NOTHING,
    Network,
    Relaxed,
    Rule,
    Text,
    Unenforced,
)
from agentgrammar.grammar.rules import reference, tie
from tests.grammar.sampling import check_invariants
from tests.reference import matches


def nested(index, opening="(", closing=")"):
    return one_of("", sequence(opening, reference(index), closing))


def test_a_recursive_rule_matches_at_any_depth():
    [rule] = tie([nested(0)])
    assert rule.nullable
    assert matches(rule, "(" * 30 + ")" * 30)
    assert not matches(rule, "(" * 30 + ")" * 29)


def test_rules_that_do_not_recur_are_substituted():
    first, _ = tie([sequence(reference(1), reference(1)), literal("a")])
    assert first == sequence("a", "a")


def test_what_can_never_end_is_removed():
    endless = sequence("x", reference(0))
    tied = tie(
        [
            endless,
            one_of("a", reference(0)),
            sequence("a", repeat(reference(0))),
            repeat(reference(0), 1),
            dispatch([tag("<", reference(0), ">")]),
        ]
    )
    assert tied[0] is tied[3] is NOTHING
    assert tied[1] == literal("a")
    assert matches(tied[2], "a")
    assert tied[4] == Text(["<"])


def test_a_network_loses_the_states_that_lead_nowhere():
    arcs = [(0, ("a",), 2), (2, (reference(1),), 1), (0, (reference(2),), 3), (3, (), 1)]
    network, _, rule = tie([Network(arcs), reference(1), nested(2)])
    assert network == Network([(0, (rule,), 2), (2, (), 1)])
    assert network.nullable


def test_nullability_passes_around_a_cycle():
    bodies = [
        sequence(reference(1), reference(1)),
        one_of(sequence("a", reference(2)), ""),
        sequence(reference(0), "b"),
    ]
    tied = tie(bodies)
    assert [rule.nullable for rule in tied] == [True, True, False]
    check_invariants(tied[0])


def test_identity_ignores_numbering_and_unrelated_rules():
    round_, square = tie([nested(1), nested(0, "[", "]")])
    _, other_square, _, other_round = tie([nested(0), nested(3, "[", "]"), reference(3), nested(1)])
    assert (round_, square) == (other_round, other_square)
    assert round_ != square


def test_rules_that_differ_far_along_a_ring_are_told_apart():
    def ring(length, odd):
        return tie([nested((at + 1) % length, odd if at == 0 else "(") for at in range(length)])

    for length in (3, 40):
        assert len({*ring(length, "["), *ring(length, "{")}) == 2 * length


def test_a_lazy_rule_may_hold_references():
    lazy = Rule("list", (reference(0),), lambda: sequence("[", reference(0), "]"), nullable=False)
    [rule] = tie([one_of("x", lazy)])
    assert matches(rule, "[[x]]")
    assert not matches(rule, "[[x]")


def test_notes_and_tokens_are_found_inside_a_cycle():
    note = Unenforced("#/uniqueItems", "not checked")
    [rule] = tie([one_of(Relaxed(token(7), [note]), sequence("a", reference(0)))])
    assert rule.unenforced == (note,)
    assert rule.traits == NAMES_TOKENS


def test_depth_needs_no_recursion():
    depth = 3000
    chain = [sequence("a", reference(at + 1)) for at in range(depth)]
    assert not tie([*chain, literal("")])[0].nullable
    assert isinstance(tie([*chain, one_of("", reference(0))])[0], Rule)
    tower = reference(0)
    for _ in range(depth):
        tower = one_of("a", sequence("b", tower))
    assert not tie([tower])[0].body().nullable
