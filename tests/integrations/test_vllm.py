import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.grammar.sampling import seeded
from tests.integrations.oracle import PATTERNS, SIZE, STOP, expected, finite

SLOTS = 6
EVERY_ID = set(range(SIZE))
CONFIG = SimpleNamespace(
    model_config=SimpleNamespace(
        get_vocab_size=lambda: SIZE, try_get_generation_config=lambda: {"eos_token_id": [STOP]}
    )
)


def params(min_tokens=0, stop_token_ids=None, **extra_args):
    return SimpleNamespace(
        extra_args=extra_args or None,
        min_tokens=min_tokens,
        stop_token_ids=stop_token_ids,
        structured_outputs=None,
    )


class Request:
    def __init__(self, rng):
        self.pattern = rng.choice([*PATTERNS, None])
        self.params = params(agentgrammar_regex=self.pattern) if self.pattern else params()
        self.prompt = [rng.randrange(256) for _ in range(rng.randint(1, 5))]
        self.output = []

    def allowed(self, output):
        return expected(self.pattern, output) if self.pattern else EVERY_ID

    def sample(self, rng):
        self.output.append(rng.choice(sorted(self.allowed(self.output))))


class Runner:
    """The current model runner, as far as a logits processor can see it."""

    def __init__(self, module):
        self.states = SimpleNamespace(
            max_num_reqs=SLOTS,
            prompt_len=SimpleNamespace(np=np.zeros(SLOTS, np.int32)),
            all_token_ids=SimpleNamespace(gpu=torch.zeros(SLOTS, 200, dtype=torch.int32)),
        )
        self.processor = module.GrammarLogitsProcessor(CONFIG, self.states)

    def add(self, slot, sampling_params, prompt_length=1):
        self.states.prompt_len.np[slot] = prompt_length
        return self.processor.add_request(slot, sampling_params)

    def allowed(self, rows):
        """Each row is a slot, and all the ids that the model has read for it."""
        slots = [slot for slot, _ in rows]
        context = SimpleNamespace(
            idx_mapping_np=np.array(list(dict.fromkeys(slots))),
            expanded_idx_mapping=torch.tensor(slots, dtype=torch.int32),
            pos=torch.tensor([len(ids) - 1 for _, ids in rows]),
            input_ids=torch.tensor([ids[-1] for _, ids in rows], dtype=torch.int32),
        )
        return list(map(finite, self.processor.apply(torch.zeros(len(rows), SIZE), context)))


def test_slots_through_chunked_prefill_preemption_and_drafts(adapter):
    runner = Runner(adapter("vllm"))
    for rng in seeded(4):
        requests, computed = {}, {}
        for _ in range(50):
            if rng.random() < 0.4:
                slot = rng.randrange(SLOTS)
                preempted = requests and rng.random() < 0.5
                request = requests.pop(rng.choice(list(requests))) if preempted else Request(rng)
                requests[slot], computed[slot] = request, 0
                assert runner.add(slot, request.params, len(request.prompt)) == bool(
                    request.pattern
                )
            rows, masks, sampling = [], [], []
            for slot, request in rng.sample(list(requests.items()), len(requests)):
                ids = request.prompt + request.output
                runner.states.all_token_ids.gpu[slot, : len(ids)] = torch.tensor(ids)
                computed[slot] = min(computed[slot] + rng.randint(1, 4), len(ids))
                if computed[slot] < len(ids):
                    rows.append((slot, ids[: computed[slot]]))
                    masks.append(None)  # vLLM throws this row's token away
                    continue
                sampling.append(request)
                for draft in ([], list(b"a"), list(b"ab"))[: rng.randint(1, 3)]:
                    rows.append((slot, ids + draft))
                    masks.append(request.allowed(request.output + draft))
            for mask, found in zip(masks, runner.allowed(rows) if rows else [], strict=True):
                assert mask in (None, found)
            for request in sampling:
                request.sample(rng)


def test_rows_that_are_added_removed_and_moved(adapter):
    processor = adapter("vllm_legacy").GrammarLogitsProcessor(CONFIG, torch.device("cpu"), False)
    directions = sys.modules["vllm.v1.sample.logits_processor"].MoveDirectionality
    assert not processor.is_argmax_invariant()
    rng, rows = next(seeded(1)), []
    for _ in range(200):
        holes = [row for row in range(len(rows)) if rng.random() < 0.15]
        added, moved = [], []
        for _ in range(rng.choice([0, 0, 1, 2])):
            request = Request(rng)
            for _ in range(rng.choice([0, 0, 3])):  # it was preempted
                request.sample(rng)
            row = holes.pop(0) if holes else len(rows)
            rows[row : row + 1] = [request]
            added.append((row, request.params, request.prompt, request.output))
        for hole in reversed(holes):
            last = rows.pop()
            if hole < len(rows):
                rows[hole] = last
                moved.append((len(rows), hole, directions.UNIDIRECTIONAL))
        if len(rows) > 1 and rng.random() < 0.3:
            a, b = rng.sample(range(len(rows)), 2)
            rows[a], rows[b] = rows[b], rows[a]
            moved.append((a, b, directions.SWAP))
        update = SimpleNamespace(removed=holes, added=added, moved=moved)
        processor.update_state(update if holes or added or moved else None)
        logits = processor.apply(torch.zeros(len(rows), SIZE))
        assert list(map(finite, logits)) == [each.allowed(each.output) for each in rows]
        for request in rows:
            request.sample(rng)


TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "t"}}


@pytest.mark.parametrize(
    ("name", "value", "first"),
    [
        ("agentgrammar_choice", '["yes", "no"]', b"yn"),
        ("agentgrammar_choice", ["yes", "no"], b"yn"),
        ("agentgrammar_json_schema", '{"type": "boolean"}', b"tf"),
        ("agentgrammar_json_schema", {"type": "null"}, b"n"),
        ("agentgrammar_ebnf", 'root ::= "a" | [bc]', b"abc"),
        ("agentgrammar_structural_tag", json.dumps(TAG), b"t"),
    ],
)
def test_each_kind_of_grammar(adapter, name, value, first):
    runner = Runner(adapter("vllm"))
    request = params(**{name: value}, another_processors=1)
    runner.processor.validate_params(request)
    runner.add(0, request)
    assert runner.allowed([(0, [1])]) == [set(first)]


@pytest.mark.parametrize("module", ["vllm", "vllm_legacy"])
@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (params(agentgrammar_regex="a("), "position 1"),
        (params(agentgrammar_regex=5), "must be text"),
        (params(agentgrammar_json="{}"), "exactly one of"),
        (params(agentgrammar_regex="a", agentgrammar_ebnf="a"), "exactly one of"),
        (params(agentgrammar_json_schema={"uniqueItems": True}), "#/uniqueItems"),
        (params(agentgrammar_json_schema={"$ref": "#"}), "MAX_SCHEMA_DEPTH"),
        (params(agentgrammar_json_schema=object()), "must be text or JSON"),
        (params(agentgrammar_choice="yes"), "aren't valid JSON"),
        (params(agentgrammar_choice='{"a": 1}'), "a JSON list"),
        (params(agentgrammar_choice=[1]), "must be a string"),
        (params(agentgrammar_choice=["a" * 2**22]), "MAX_CHOICE_LENGTH"),
        (params(agentgrammar_regex="a", min_tokens=5), "min_tokens"),
    ],
)
def test_a_bad_request_is_refused_at_the_door(adapter, module, request_, message):
    with pytest.raises(ValueError, match=message):
        adapter(module).GrammarLogitsProcessor.validate_params(request_)


def test_a_token_that_the_model_lacks_stops_the_request_and_not_the_server(adapter, caplog):
    runner = Runner(adapter("vllm"))
    assert runner.add(0, params(agentgrammar_structural_tag={"type": "token", "token": "<none>"}))
    assert runner.allowed([(0, [1])]) == [{STOP}]
    assert "<none>" in caplog.text


UNUSED = SIZE - 1


@pytest.mark.parametrize(
    ("pattern", "stops", "output", "mask"),
    [
        ("[ab]{2}", [UNUSED], b"a", {*b"ab"}),
        ("[ab]{2}", [UNUSED, STOP, -1, SIZE], b"ab", {UNUSED, STOP}),
        ("[ab]{2}", b"b", b"", {*b"a"}),
        ("[ab]{2}", b"b", b"a", {*b"ab"}),
        ("a+", b"\n", b"a", {*b"a\n", STOP}),
        ("a+", b"\n", b"a\n", {STOP}),
    ],
    ids=["unfinished", "finished", "would cut it short", "would finish it", "text", "after it"],
)
def test_a_requests_stop_token_ends_only_a_complete_output(
    adapter, caplog, pattern, stops, output, mask
):
    runner = Runner(adapter("vllm"))
    runner.add(0, params(agentgrammar_regex=pattern, stop_token_ids=list(stops)))
    ids = [1, *output]
    runner.states.all_token_ids.gpu[0, : len(ids)] = torch.tensor(ids)
    assert runner.allowed([(0, ids)]) == [mask]
    assert not caplog.text


def test_a_drafted_stop_token_is_rolled_back(adapter):
    runner = Runner(adapter("vllm"))
    runner.add(0, params(agentgrammar_regex="ab?", stop_token_ids=[UNUSED]))
    a, b = b"ab"
    assert runner.allowed([(0, [1, a]), (0, [1, a, UNUSED])]) == [{b, STOP, UNUSED}, {STOP}]
    assert runner.allowed([(0, [1, a, b])]) == [{STOP, UNUSED}]


def test_a_grammar_that_needs_a_stop_token_midway_stops_and_says_so(adapter, caplog):
    runner = Runner(adapter("vllm"))
    runner.add(0, params(agentgrammar_regex="ab", stop_token_ids=[ord("a")]))
    assert runner.allowed([(0, [1])]) == [{STOP}]
    assert "request's stop tokens" in caplog.text
