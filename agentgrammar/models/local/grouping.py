"""Decides which turns of a pass share an attention call, and which slots each of them looks at.

A call pads its turns to one number of queries and one of keys. Turns that are decoding are much
alike, and make one group. A prompt, or a turn far longer than the rest, gets a call of its own.
"""

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

from agentgrammar.models.local.pool import Slots

# Work is counted in pairs of a query and a key. Fetching a key costs as much as this many queries.
_FETCH_COST: Final = 4
_MOST_PADDING: Final = 1.5
_CALL_COST: Final = 2**11


class Row(NamedTuple):
    """A turn's slots. The last `queries` are those of the pass's tokens from `first` on."""

    slots: Slots
    first: int
    queries: int


class Group(NamedTuple):
    queries: NDArray[np.int64]
    """For each turn, its tokens' places in the pass. The last is repeated as padding."""
    slots: Slots
    """For each turn, its slots. Padding repeats its own last, so no other turn's NaN gets in."""
    hidden: NDArray[np.bool_]
    """For each turn, query and key, whether the one can't see the other."""


def groups_of(rows: Sequence[Row], window: int | None) -> list[Group]:
    """`window` is how many tokens a query sees, itself included."""
    if window:
        rows = [row._replace(slots=row.slots[1 - window - row.queries :]) for row in rows]
    return [_padded(sorted(alike, key=lambda row: row.first), window) for alike in _alike(rows)]


def _cost(queries: int, keys: int) -> int:
    return (queries + _FETCH_COST) * keys


def _alike(rows: Sequence[Row]) -> Iterator[list[Row]]:
    group: list[Row] = []
    needed = queries = keys = 0
    for row in sorted(rows, key=lambda row: -_cost(row.queries, len(row.slots))):
        own = _cost(row.queries, len(row.slots))
        needed, queries, keys = needed + own, max(queries, row.queries), max(keys, len(row.slots))
        padded = _cost(queries, keys) * (len(group) + 1)
        if padded > _MOST_PADDING * needed + _CALL_COST:
            yield group
            group, needed, queries, keys = [], own, row.queries, len(row.slots)
        group.append(row)
    yield group


def _padded(rows: Sequence[Row], window: int | None) -> Group:
    firsts, counts, lengths = np.array([(r.first, r.queries, len(r.slots)) for r in rows]).T[
        ..., None
    ]
    steps, keys = np.minimum(np.arange(counts.max()), counts - 1), np.arange(lengths.max())
    slots = np.stack([row.slots.take(keys, mode="clip") for row in rows])
    positions = (lengths - counts + steps)[..., None]
    hidden = keys > positions
    return Group(firsts + steps, slots, hidden | (keys <= positions - window) if window else hidden)
