"""Compiles a wide automaton to a circuit, which runs it on 256 tokens at once.

The input is the bit planes of `kernels/planes.py`. Each node of the automaton is a vector with a
bit for every token that is now there. A class of bytes is a Boolean formula over the planes, and an
edge is an AND and an OR. The vectors are LLVM's generic ones, so AVX2, AVX-512 and NEON all serve.

A circuit has a *lane* for each of the nodes that most tokens pass through. A token that goes to any
other node is *spilled*, for the core to judge by itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Final

from agentgrammar.engine.jit.compiler import Code, object_code

SYMBOL: Final = "circuit"
SPILL: Final = 0

_VECTOR: Final = "<4 x i64>"
_NONE: Final = "zeroinitializer"
_ALL: Final = "splat (i64 -1)"
_PLANES: Final = 9
_PARAMETERS: Final = (
    "ptr noalias %planes, ptr noalias %depths, i64 %blocks, i64 %start, "
    "ptr noalias %accepted, ptr noalias %uncertain, ptr noalias %spilled"
)


@dataclass(frozen=True)
class Lane:
    accepts: bool
    edges: tuple[tuple[int, int, int], ...]
    """`(first byte, last byte, lane)`. Lanes are numbered from 1, since 0 is `SPILL`."""


def compile_circuit(lanes: Sequence[Lane]) -> Code:
    """`circuit(planes, depths, block count, start lane, accepted, uncertain, spilled)`."""
    every = dict(enumerate(lanes, 1))
    late = _late_lanes(every)
    ir = f"""
{_Circuit(every).ir("every")}
{_Circuit(late).ir("late")}
define void @{SYMBOL}({_PARAMETERS}) nounwind {{
  %shifted = lshr i64 {sum(1 << number for number in late)}, %start
  %is.late = trunc i64 %shifted to i1
  %chosen = select i1 %is.late, ptr @late, ptr @every
  call void %chosen({_PARAMETERS})
  ret void
}}
"""
    return Code(object_code("circuit", ir.encode(), lambda: ir, optimise=False), [SYMBOL], {})


def _late_lanes(lanes: Mapping[int, Lane]) -> dict[int, Lane]:
    """Up to half of the lanes, from which no other can be reached. They get a smaller circuit.

    Most of a URI is its path, where the lanes of its scheme and host would only cost time.
    """
    reaches = []
    for start in lanes:
        reached = [start]
        for number in reached:
            reached += {target for _, _, target in lanes[number].edges} - {SPILL, *reached}
        reaches.append(reached)
    late: set[int] = set()
    for reached in sorted(reaches, key=len):
        if 2 * len(late.union(reached)) <= len(lanes):
            late.update(reached)
    return {number: lanes[number] for number in sorted(late)}


class _Circuit:
    """Writes SSA form directly, since no optimiser runs before code generation."""

    def __init__(self, lanes: Mapping[int, Lane]) -> None:
        self._lanes = lanes
        self._variables = [f"lane{n}" for n in lanes] + ["alive", "ended", "exited", "spilt"]
        self._values = dict.fromkeys(self._variables, _NONE)
        self._lines: list[str] = []
        self._classes: dict[tuple[int, int], str] = {}
        self._bits: list[str] = []

    def ir(self, name: str) -> str:
        begin = self._section(self._begin)
        initial, self._values = self._values, {each: f"%{each}" for each in self._variables}
        step = self._section(self._step)
        stepped, self._values = self._values, {each: f"%{each}.last" for each in self._variables}
        loop_phis = "\n".join(
            f"  %{each} = phi {_VECTOR} [{initial[each]}, %begin], [{stepped[each]}, %position]"
            for each in self._variables
        )
        exit_phis = "\n".join(
            f"  %{each}.last = phi {_VECTOR} [{_NONE}, %block], [{stepped[each]}, %position]"
            for each in self._variables
        )
        return f"""
define internal void @{name}({_PARAMETERS}) nounwind {{
entry:
  br label %block
block:
  %number = phi i64 [0, %entry], [%next.number, %finish]
  %first = phi ptr [%planes, %entry], [%end, %finish]
  %depth.at = getelementptr i32, ptr %depths, i64 %number
  %depth = load i32, ptr %depth.at
  %end = getelementptr [{_PLANES} x {_VECTOR}], ptr %first, i32 %depth
  %blank = icmp eq i32 %depth, 0
  br i1 %blank, label %finish, label %begin
begin:
{begin}
  br label %position
position:
  %at = phi ptr [%first, %begin], [%next.at, %position]
{loop_phis}
{step}
  %next.at = getelementptr [{_PLANES} x {_VECTOR}], ptr %at, i64 1
  %deeper = icmp ne ptr %next.at, %end
  %bits = bitcast {_VECTOR} {stepped["alive"]} to i256
  %any = icmp ne i256 %bits, 0
  %again = and i1 %deeper, %any
  br i1 %again, label %position, label %finish
finish:
{exit_phis}
{self._section(self._finish)}
  %next.number = add i64 %number, 1
  %more = icmp ult i64 %next.number, %blocks
  br i1 %more, label %block, label %done
done:
  ret void
}}
"""

    def _begin(self) -> None:
        tokens = self._plane("%first", 8)
        self._set("alive", tokens)
        for number in self._lanes:
            chosen = self._let(f"icmp eq i64 %start, {number}")
            here = self._let(f"select i1 {chosen}, {_VECTOR} {tokens}, {_VECTOR} {_NONE}")
            self._set(f"lane{number}", here)

    def _step(self) -> None:
        self._bits = [self._plane("%at", bit) for bit in range(8)]
        has_byte = self._plane("%at", 8)
        self._add("ended", self._and(self._get("alive"), self._not(has_byte)))
        # Lanes that take the same class to the same place are ORed first, and then ANDed once.
        sources: dict[tuple[int, int], str] = {}
        for number, lane in self._lanes.items():
            classes: dict[int, int] = {}
            for first, last, target in lane.edges:
                classes[target] = classes.get(target, 0) | (2 << last) - (1 << first)
            here = self._get(f"lane{number}")
            for way in classes.items():
                sources[way] = self._or(sources.get(way, _NONE), here)
        arrived = dict.fromkeys([SPILL, *self._lanes], _NONE)
        for (target, members), tokens in sources.items():
            arrived[target] = self._or(arrived[target], self._and(tokens, self._class(members, 8)))
        self._add("spilt", self._and(arrived[SPILL], has_byte))
        alive = _NONE
        for number, lane in self._lanes.items():
            here = self._and(arrived[number], has_byte)
            self._set(f"lane{number}", here)
            alive = self._or(alive, here)
            if lane.accepts:
                self._add("exited", here)
        self._set("alive", alive)

    def _finish(self) -> None:
        accepted, spilled = self._or(self._get("ended"), self._get("alive")), self._get("spilt")
        uncertain = self._and(self._get("exited"), self._not(self._or(accepted, spilled)))
        for name, tokens in (
            ("accepted", accepted),
            ("uncertain", uncertain),
            ("spilled", spilled),
        ):
            place = self._let(f"getelementptr {_VECTOR}, ptr %{name}, i64 %number")
            self._lines.append(f"  store {_VECTOR} {tokens}, ptr {place}, align 4")

    def _class(self, members: int, width: int) -> str:
        """The tokens whose byte's low `width` bits are in a set, by a shared decision diagram."""
        if members in (0, (1 << (1 << width)) - 1):
            return _ALL if members else _NONE
        if (members, width) not in self._classes:
            high, low = divmod(members, 1 << (1 << width - 1))
            result = self._class(low, width - 1)
            if high != low:
                bit = self._bits[width - 1]
                when_set = self._and(bit, self._class(high, width - 1))
                result = self._or(when_set, self._and(self._not(bit), result))
            self._classes[members, width] = result
        return self._classes[members, width]

    def _section(self, write: Callable[[], None]) -> str:
        start = len(self._lines)
        write()
        return "\n".join(self._lines[start:])

    def _let(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def _plane(self, position: str, number: int) -> str:
        place = self._let(f"getelementptr {_VECTOR}, ptr {position}, i64 {number}")
        return self._let(f"load {_VECTOR}, ptr {place}, align 4")

    def _get(self, variable: str) -> str:
        return self._values[variable]

    def _set(self, variable: str, tokens: str) -> None:
        self._values[variable] = tokens

    def _add(self, variable: str, tokens: str) -> None:
        self._set(variable, self._or(self._get(variable), tokens))

    def _and(self, left: str, right: str) -> str:
        return self._let(f"and {_VECTOR} {left}, {right}")

    def _or(self, left: str, right: str) -> str:
        return self._let(f"or {_VECTOR} {left}, {right}")

    def _not(self, tokens: str) -> str:
        return self._let(f"xor {_VECTOR} {tokens}, {_ALL}")
