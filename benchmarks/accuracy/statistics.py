"""Shares with their 95% Wilson intervals, a paired test, and the area under a ROC curve."""

from collections.abc import Iterable, Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean


def interval(hits: int, count: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf(0.975)
    spread = z * sqrt(hits * (count - hits) / count + z**2 / 4)
    low, high = ((hits + z**2 / 2 + side) / (count + z**2) for side in (-spread, spread))
    return max(low, 0), min(high, 1)


def share(outcomes: Iterable[bool]) -> str:
    listed = list(outcomes)
    hits, count = sum(listed), len(listed)
    if not count:
        return "-"
    low, high = interval(hits, count)
    return f"{hits}/{count}, {hits / count:.1%} ({100 * low:.0f} to {100 * high:.0f})"


def sign_test(gained: int, lost: int) -> float:
    """The chance of so uneven a split between two sides that are equally good."""
    count = gained + lost
    return min(1, 2 * sum(comb(count, k) for k in range(min(gained, lost) + 1)) / (1 << count))


def change(before: Sequence[bool], after: Sequence[bool]) -> str:
    pairs = list(zip(before, after, strict=True))
    gained, lost = pairs.count((False, True)), pairs.count((True, False))
    return f"+{gained} −{lost} (p = {sign_test(gained, lost):.2g})"


def auroc(scored: Sequence[tuple[float, bool]]) -> float | None:
    """The chance that a right item scores above a wrong one. A tie counts as half."""
    right = [score for score, is_right in scored if is_right]
    wrong = [score for score, is_right in scored if not is_right]
    if not right or not wrong:
        return None
    return fmean((a > b) + (a == b) / 2 for a in right for b in wrong)
