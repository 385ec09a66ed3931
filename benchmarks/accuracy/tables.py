"""Counts verdicts into a Markdown table, with 95% Wilson intervals."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean

from benchmarks.accuracy.outputs import Output
from benchmarks.accuracy.verdicts import Verdict, judge
from benchmarks.data import Row
from benchmarks.report import table


def interval(hits: int, count: int) -> tuple[float, float]:
    z = NormalDist().inv_cdf(0.975)
    spread = z * sqrt(hits * (count - hits) / count + z**2 / 4)
    low, high = ((hits + z**2 / 2 + side) / (count + z**2) for side in (-spread, spread))
    return max(low, 0), min(high, 1)


def sign_test(gained: int, lost: int) -> float:
    """The chance of so uneven a split between two arms that are equally good."""
    count = gained + lost
    return min(1, 2 * sum(comb(count, k) for k in range(min(gained, lost) + 1)) / 2**count)


def _share(hits: int, count: int) -> str:
    if not count:
        return "-"
    low, high = interval(hits, count)
    return f"{hits}/{count}, {hits / count:.0%} ({100 * low:.0f} to {100 * high:.0f})"


def study_table(rows: Sequence[Row], arms: Mapping[str, Sequence[Output]]) -> str:
    """`arms` has an output for each row, by the arm's title."""
    lines, baseline = [], None
    for title, outputs in arms.items():
        verdicts = [judge(o.text, o.finished, row) for o, row in zip(outputs, rows, strict=True)]
        counts = Counter(verdicts)
        valid = counts[Verdict.RIGHT] + counts[Verdict.WRONG]
        right = {place for place, verdict in enumerate(verdicts) if verdict is Verdict.RIGHT}
        if baseline is None:
            baseline, change = right, ""
        else:
            gained, lost = len(right - baseline), len(baseline - right)
            change = f"+{gained} −{lost} (p = {sign_test(gained, lost):.2g})"
        lines.append(
            [
                title,
                _share(valid, valid + counts[Verdict.INVALID]),
                _share(len(right), len(rows)),
                change,
                str(counts[Verdict.NO_CALL]),
                str(counts[Verdict.CUT_OFF]),
                f"{fmean(o.tokens for o in outputs):.0f} / {fmean(o.steps for o in outputs):.0f}",
            ]
        )
    header = ["", "Valid", "Right", "Beside the first", "No call", "Cut off", "Tokens / steps"]
    return table(header, lines)
