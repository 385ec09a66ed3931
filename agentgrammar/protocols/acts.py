"""What writing a part amounts to: calls, the answer, or neither.

A turn never both calls and answers, since the answer would not have seen the calls' results.
"""

from typing import Final, Literal

from agentgrammar.protocols.parts import Calls, Group, Output, Part, can_skip, children

Act = Literal["idle", "call", "answer"]
Acts = frozenset[Act]

IDLE: Final = "idle"
CALL: Final = "call"
ANSWER: Final = "answer"

_ANY: Final = Acts([IDLE, CALL, ANSWER])


def acts_of(part: Part) -> Acts:
    skipped = Acts([IDLE] if can_skip(part) else [])
    if isinstance(part, Calls):
        return skipped | Acts([CALL])
    if isinstance(part, Output):
        return Acts([ANSWER])
    if isinstance(part, Group) or not children(part):
        acts = Acts([IDLE])
        for later in map(acts_of, children(part)):
            acts = Acts(b if a == IDLE else a for a in acts for b in later & left_after(a, _ANY))
        return acts
    return skipped.union(*map(acts_of, children(part)))


def left_after(act: Act, wanted: Acts) -> Acts:
    """What the rest may amount to after `act`, if the whole must be one of `wanted`."""
    if act == IDLE:
        return wanted
    if act not in wanted:
        return Acts()
    return Acts([IDLE, CALL] if act == CALL else [IDLE])
