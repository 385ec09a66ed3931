import numpy as np
import pytest

from agentgrammar.engine import Engine, Vocabulary
from agentgrammar.errors import LimitError
from agentgrammar.grammar import choice, ebnf, regex
from agentgrammar.integrations.batch import Batch
from agentgrammar.integrations.output import Output
from agentgrammar.integrations.requests import compile_for_request
from tests.engine.driving import Counting, tokens_in
from tests.grammar.sampling import seeded
from tests.integrations.oracle import ALPHABET, PATTERNS, SIZE, STOP, WORDS, expected, tokenizer

AMBIGUOUS = ebnf('root ::= root root root | root "b" root | root root "c" | "a" | "a" root')


@pytest.fixture
def engine():
    engine = Engine(Vocabulary.from_tokenizer(tokenizer(), size=SIZE, stop_tokens=[STOP]))
    yield engine
    engine.close()


def step(batch, texts, rows=None):
    """The allowed ids of each row. `texts` is each slot's output, and `rows` a list of pairs."""
    rows = rows or list(texts.items())
    bitmask = np.full((len(rows), WORDS), -1, np.int32)
    batch.step(
        [slot for slot, _ in rows],
        [len(tokens) for _, tokens in rows],
        [tokens[-1] if tokens else -1 for _, tokens in rows],
        lambda slot, start, end: texts[slot][start:end],
        bitmask,
    )
    return [tokens_in(row) for row in bitmask]


def draw(rng, pattern, tokens):
    return rng.choice(sorted(expected(pattern, tokens)) if rng.random() < 0.95 else ALPHABET)


@pytest.mark.parametrize("cache_bytes", [2**28, 0])
def test_each_mask_is_its_own_requests_as_they_join_move_and_leave(engine, cache_bytes):
    engine = Engine(engine.vocabulary, cache_bytes=cache_bytes, jit="off")
    for rng in seeded(6):
        batch, requests = Batch(engine), {}
        for _ in range(80):
            slot, other = rng.sample(range(8), 2)
            match rng.choice(["join", "join", "leave", "move", "swap", None]):
                case "join":
                    requests[slot] = rng.choice(PATTERNS), []
                    batch.join(slot, engine.compile(regex(requests[slot][0])))
                case "leave":
                    requests.pop(slot, None)
                    batch.leave(slot)
                case "move" | "swap" as kind:
                    places = {slot: other, other: slot if kind == "swap" else None}
                    requests = {places.get(at, at): request for at, request in requests.items()}
                    requests.pop(None, None)
                    batch.move(slot, other, swap=kind == "swap")
            assert list(batch) == sorted(requests)
            running = rng.sample(sorted(requests), rng.randint(0, len(requests)))
            masks = step(batch, {at: requests[at][1] for at in running})
            assert masks == [expected(*requests[at]) for at in running]
            for at in running:
                pattern, tokens = requests[at]
                for _ in range(rng.choice([0, 1, 1, 1, 1, 3])):
                    tokens.append(draw(rng, pattern, tokens))


def test_each_draft_gets_its_mask_and_those_rejected_are_forgotten(engine, caplog):
    for rng in seeded(20):
        batch, texts = Batch(engine), {slot: [] for slot in range(len(PATTERNS))}
        for slot, pattern in enumerate(PATTERNS):
            batch.join(slot, engine.compile(regex(pattern)))
        for _ in range(6):
            rows = []
            for slot, tokens in texts.items():
                rows.append((slot, tokens))
                for _ in range(rng.randint(1, 3)):
                    rows.append((slot, [*rows[-1][1], draw(rng, PATTERNS[slot], rows[-1][1])]))
            assert step(batch, texts, rows) == [expected(PATTERNS[s], text) for s, text in rows]
            for slot in texts:
                kept = rng.choice([tokens for each, tokens in rows if each == slot])
                texts[slot] = [*kept, draw(rng, PATTERNS[slot], kept)]
    assert not caplog.records


def test_a_forbidden_token_stops_its_request_and_is_logged_once(engine, caplog):
    batch = Batch(engine)
    batch.join(0, engine.compile("ab"))
    assert [step(batch, {0: list(text)}) for text in (b"x", b"xb")] == [[{STOP}]] * 2
    assert [record.getMessage().endswith("token 120 at 0") for record in caplog.records] == [True]


@pytest.mark.parametrize("written", [[], [257]], ids=["in a mask", "in a token"])
def test_a_request_that_meets_a_limit_stops_and_the_others_go_on(caplog, written):
    tokens = [bytes([byte]) for byte in range(256)]
    engine = Engine(Vocabulary([*tokens, None, b"a" * 2000], stop_tokens=[STOP], size=SIZE))
    batch = Batch(engine)
    for slot, grammar in enumerate(["x", AMBIGUOUS, "y"]):
        batch.join(slot, engine.compile(grammar))
    assert step(batch, {0: [], 1: written, 2: []}) == [{ord("x")}, {STOP}, {ord("y")}]
    assert [type(record.args[0]) for record in caplog.records] == [LimitError]


def test_a_fork_goes_its_own_way(engine):
    output = Output.of(engine.compile(regex("a[bc]")))
    for token in b"ax":
        output.append(token)
    fork = output.fork()
    fork.truncate(1)
    bitmask = np.empty((2, WORDS), np.int32)
    output.fill(bitmask, 0)
    fork.fill(bitmask, 1)
    assert [tokens_in(row) for row in bitmask] == [{STOP}, set(b"bc")]


def test_the_masks_of_a_choice_are_worked_out_before_its_steps(engine):
    strings = [f"{number:05}" for number in range(0, 20_000, 7)]
    batch = Batch(engine)
    batch.join(0, compile_for_request(engine, choice(strings)))
    engine.wait()
    with Counting(engine) as counts:
        for length in range(6):
            step(batch, {0: list(strings[1234].encode()[:length])})
    assert counts.split_misses == 0 < counts.split_hits
