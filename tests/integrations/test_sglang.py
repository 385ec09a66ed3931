import json
import sys
from types import SimpleNamespace

import pytest
import torch

from tests.grammar.sampling import seeded
from tests.integrations.oracle import PATTERNS, SIZE, STOP, expected, finite, tokenizer


@pytest.fixture
def new_backend(adapter):
    adapter("sglang").register()
    assert "agentgrammar" in sys.modules["sglang.srt.server_args"].GRAMMAR_BACKEND_CHOICES
    registry = sys.modules["sglang.srt.constrained.base_grammar_backend"].GRAMMAR_BACKEND_REGISTRY
    return lambda given=None: registry["agentgrammar"](None, given or tokenizer(), SIZE, {STOP})


def allowed(grammars):
    """One step of SGLang's sampler. A request with no grammar is `None`."""
    first = next(filter(None, grammars))
    bitmask = first.allocate_vocab_mask(vocab_size=SIZE, batch_size=len(grammars), device="cpu")
    entries = [
        SimpleNamespace(row=row, grammar=grammar)
        for row, grammar in enumerate(grammars)
        if grammar and not grammar.finished and not grammar.is_terminated()
    ]
    first.fill_vocab_mask_batched(entries, bitmask)
    logits = torch.zeros(len(grammars), SIZE, dtype=torch.bfloat16)
    first.apply_vocab_mask(logits=logits, vocab_mask=first.move_vocab_mask(bitmask, "cpu"))
    return list(map(finite, logits))


def takes(grammar, text):
    try:
        for token in (*text.encode(), STOP):
            grammar.accept_token(token)
    except ValueError:
        return False
    return grammar.is_terminated()


def test_a_batch_with_gaps_in_it(new_backend):
    backend = new_backend()
    cache = {pattern: backend.dispatch_regex(pattern) for pattern in PATTERNS}
    for rng in seeded(5):
        patterns = [PATTERNS[0], *rng.choices([*PATTERNS, None], k=7)]
        grammars = [pattern and cache[pattern].copy() for pattern in patterns]
        outputs = [[] for _ in patterns]
        for _ in range(15):
            for row, mask in enumerate(allowed(grammars)):
                if patterns[row] is None or STOP in outputs[row]:
                    assert mask == set(range(SIZE))
                    continue
                assert mask == expected(patterns[row], outputs[row])
                outputs[row].append(rng.choice(sorted(mask)))
                grammars[row].accept_token(outputs[row][-1])


def test_a_tree_of_drafts_is_walked_and_rolled_back(new_backend):
    grammar = new_backend().dispatch_regex("a[bc]")
    grammar.accept_token(ord("a"))
    with pytest.raises(ValueError, match="forbids token 120"):
        grammar.accept_token(ord("x"))
    assert grammar.current_token == ord("a")
    assert takes(grammar, "b")
    grammar.rollback(2)
    with pytest.raises(ValueError, match="can't roll back 2 of 1"):
        grammar.rollback(2)
    bitmask = grammar.allocate_vocab_mask(SIZE, 3, "cpu")
    grammar.fill_vocab_mask(bitmask[1:], 1)
    logits = torch.zeros(3, SIZE)
    grammar.apply_vocab_mask(logits, bitmask)
    assert list(map(finite, logits)) == [set(range(SIZE)), set(range(SIZE)), set(b"bc")]
    assert allowed([grammar.copy()]) == [set(b"a")]


LEGACY = {
    "type": "structural_tag",
    "structures": [{"begin": "<f>", "schema": {"type": "null"}, "end": "</f>"}],
    "triggers": ["<f"],
    "at_least_one": True,
}


@pytest.mark.parametrize(
    ("kind", "source", "good", "bad"),
    [
        ("json", '{"items": {"type": "integer"}}', "[1,  2]", "[1.5]"),
        ("ebnf", 'root ::= "(" root ")" | ""', "(())", "(()"),
        ("structural_tag", json.dumps(LEGACY), "<f>null</f> so", "so"),
    ],
)
def test_each_kind_of_grammar(new_backend, kind, source, good, bad):
    grammar = getattr(new_backend(), f"dispatch_{kind}")(source)
    assert [takes(grammar.copy(), text) for text in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("setting", "value", "verdicts"),
    [
        ("constrained_json_max_whitespace_cnt", 1, [True, True, False]),
        ("constrained_json_disable_any_whitespace", True, [False, True, False]),
    ],
)
def test_the_servers_whitespace_settings_hold(new_backend, setting, value, verdicts):
    setattr(sys.modules["sglang.srt.runtime_context"].get_serving(), setting, value)
    grammar = new_backend().dispatch_json('{"type": "array"}')
    assert [takes(grammar.copy(), text) for text in ("[1,2]", "[1, 2]", "[1,  2]")] == verdicts


def test_a_bad_grammar_is_an_invalid_object_that_says_why(new_backend):
    backend = new_backend()
    assert "#/uniqueItems" in backend.dispatch_json('{"uniqueItems": true}').error_message
    assert "no token" in backend.dispatch_ebnf("root ::= <none>").error_message


def test_every_token_at_which_sglang_stops_ends_a_complete_output_and_no_other(new_backend):
    given = tokenizer()
    given.eos_token_id, given.additional_stop_token_ids = ord("b"), {SIZE - 1}
    grammar = new_backend(given).dispatch_regex("[ab]")
    assert allowed([grammar]) == [{ord("a")}]
    grammar.accept_token(ord("a"))
    assert allowed([grammar]) == [{STOP, ord("b"), SIZE - 1}]
    grammar.accept_token(SIZE - 1)
    assert grammar.is_terminated()
