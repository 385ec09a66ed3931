"""The tree of blocks, against brute force over every sequence that was stored."""

import random
from itertools import takewhile

import numpy as np
import pytest
import torch

from agentgrammar.models.local.context import Context
from agentgrammar.models.local.pool import Pool
from agentgrammar.models.local.prefix_cache import PrefixCache


def keys_of(tokens):
    """Like a model's, each depends on all the tokens up to it."""
    weighted = torch.tensor(tokens) * torch.arange(1, len(tokens) + 1)
    return weighted.cumsum(0).view(-1, 1, 1).expand(-1, 2, 4)


def shared(one, other):
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def store(prefixes, tokens):
    """As a turn does. Gives how much it reused, and the keys and values that it saw."""
    pool, context = prefixes._pool, Context([*tokens, 0])
    prefixes.restore(context)
    reused, keys = context.read, keys_of(context.tokens)
    new = pool.take(context.unread)
    stored = pool.write(0, torch.from_numpy(new), keys[reused:], -keys[reused:])
    context.read, context.slots = len(tokens), np.concatenate([context.slots, new])
    prefixes.store(context)
    pool.drop(context.slots)
    return reused, [states[context.slots[:-1]] for states in stored]


@pytest.mark.parametrize("limit", [2**30, 60_000, 15_000])
def test_what_is_restored_is_right_and_the_limit_holds(limit):
    chance, pool, stored, hits = random.Random(0), Pool(), [[]], 0
    prefixes = PrefixCache(pool, limit)
    for _ in range(300):
        base = chance.choice(stored[-8:])
        tokens = base[: chance.choice([64, 128, chance.randint(0, 300)])]
        tokens += chance.choices([1, 2], k=chance.randint(1, 90))
        known, longest = prefixes.known(tokens), max(shared(tokens, other) for other in stored)
        length, (keys, values) = store(prefixes, tokens)
        assert length == known <= longest
        assert length == longest or limit < 2**30
        assert torch.equal(keys, keys_of(tokens))
        assert torch.equal(values, -keys)
        hits += bool(length)
        stored.append(tokens)
        assert 0 < pool.held_slots * pool.token_bytes <= prefixes.held_bytes <= limit
    assert hits > 100
    prefixes.clear()
    assert prefixes.held_bytes == prefixes.known(tokens) == pool.held_slots == 0


def bytes_for(*sequences):
    prefixes = PrefixCache(Pool(), 2**30)
    for tokens in sequences:
        store(prefixes, tokens)
    return prefixes.held_bytes


def test_a_prefix_is_held_once():
    long = list(range(200))
    assert bytes_for(long[:70], long, long[:150]) == bytes_for(long)
    assert bytes_for([*long[:192], 1], [*long[:192], 2]) == bytes_for(long[:193], [2])


def test_the_end_of_the_least_recently_used_sequence_goes_first():
    old, unused, new = [1] * 128, [2] * 128, [3] * 64
    prefixes = PrefixCache(Pool(), bytes_for(old, unused))
    store(prefixes, old)
    store(prefixes, unused)
    prefixes.restore(Context([*old, 0]))
    store(prefixes, new)
    assert [prefixes.known(tokens) for tokens in (old, unused, new)] == [128, 64, 64]


def test_of_a_sequence_beyond_the_limit_the_start_is_kept():
    prefixes = PrefixCache(Pool(), bytes_for([1] * 128))
    store(prefixes, [1] * 500)
    assert prefixes.known([1] * 500) == 128
