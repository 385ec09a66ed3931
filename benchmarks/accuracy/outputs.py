"""Has a model write for each row and arm, greedily, and saves each output as it ends.

An output is filed under all that it depends on, so a run that was stopped goes on where it was,
and a changed prompt is run afresh. A row's arms run together and share the reading of its prompt.
"""

import asyncio
import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from tqdm import tqdm
from transformers import PreTrainedTokenizerBase

from agentgrammar import ModelSettings
from agentgrammar.grammar.spans import SpanText
from agentgrammar.models import Model
from agentgrammar.models.prompts.chat_template import ChatTemplate
from benchmarks.accuracy.arms import Arm
from benchmarks.data import Row


@dataclass(frozen=True)
class Output:
    text: str
    finished: bool
    tokens: int
    steps: int
    """Fewer than the tokens by those that were forced."""


class Outputs:
    """Those of one model, in a file of JSON lines."""

    def __init__(self, path: Path, tokenizer: PreTrainedTokenizerBase) -> None:
        self._path = path
        self._template = ChatTemplate(tokenizer, None)
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self._saved = {entry["key"]: Output(**entry["output"]) for entry in map(json.loads, lines)}

    def get(self, row: Row, arm: Arm) -> Output | None:
        return self._saved.get(self._key(row, arm))

    def missing(self, rows: Iterable[Row], arms: Sequence[Arm]) -> list[tuple[Row, Arm]]:
        return [(row, arm) for row in rows for arm in arms if self.get(row, arm) is None]

    async def write(self, model: Model, cases: Sequence[tuple[Row, Arm]]) -> None:
        with tqdm(total=len(cases), unit="output") as progress:

            async def write_one(row: Row, arm: Arm) -> None:
                self._save(self._key(row, arm), await self._generate(model, row, arm))
                progress.update()

            await asyncio.gather(*(write_one(*case) for case in cases))

    async def _generate(self, model: Model, row: Row, arm: Arm) -> Output:
        prompt = await model.encode(arm.chat(row))
        settings = ModelSettings(temperature=0, max_tokens=self._max_tokens(row))
        grammar = arm.grammar(row, model.dialect)
        steps = [step async for step in model.generate(prompt, grammar, settings, None)]
        pieces = (piece for step in steps for piece in step.pieces)
        text = "".join(piece.text for piece in pieces if isinstance(piece, SpanText))
        return Output(text, steps[-1].finished, sum(step.tokens for step in steps), len(steps))

    def _max_tokens(self, row: Row) -> int:
        """Ample for the right answer, so that little time goes on a model that rambles."""
        return 2 * self._template.encoder.count(json.dumps(row["calls"])) + 32

    def _key(self, row: Row, arm: Arm) -> str:
        prompt = self._template.encode(arm.chat(row)).text
        inputs = [row["id"], prompt, repr(arm.constraint), self._max_tokens(row)]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()

    def _save(self, key: str, output: Output) -> None:
        self._saved[key] = output
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"key": key, "output": asdict(output)}) + "\n")
