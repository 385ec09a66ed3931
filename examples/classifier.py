"""A small local model files product listings under one of 10,000 labels, of which it is shown five.

python examples/classifier.py
python examples/classifier.py "Warm hat, knitted from grey wool"
python examples/classifier.py --labels labels.txt "My card was charged twice"

The grammar holds the answer to the whole set. The model writes the label that it would have made
up, as far as one exists, so this works best when labels are plain words in a regular order.
The label always exists, but a model as small as the default may pick the wrong one.
"""

import argparse
import asyncio
import itertools
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from agentgrammar import Agent, AgentGrammarError, Choices, Message
from agentgrammar.messages import AssistantMessage, UserMessage
from agentgrammar.models import Model, TransformersModel

MODEL = "ibm-granite/granite-4.0-350m"
LISTINGS = [
    "Boots for the winter, cut from brown leather",
    "This scarf is pure silk, dyed a deep red",
    "A sturdy backpack in green canvas, with two pockets",
]
# Without worked examples, a model this small echoes the labels that it is shown.
EXAMPLES = [
    UserMessage("Cosy slippers made of wool, in grey"),
    AssistantMessage('"grey wool slippers"'),
    UserMessage("Our belt is black, and real suede"),
    AssistantMessage('"black suede belt"'),
]
COLOURS = (
    "black white grey brown beige red orange yellow green blue "
    "purple pink gold silver navy teal olive cream maroon tan"
)
MATERIALS = (
    "leather cotton wool silk linen denim canvas nylon suede velvet "
    "fleece satin lace tweed felt cashmere polyester rubber corduroy hemp"
)
ITEMS = (
    "boots shoes sandals slippers socks jacket coat shirt dress skirt trousers shorts sweater "
    "vest hat cap scarf gloves belt tie wallet handbag backpack blanket cushion"
)


def catalogue() -> list[str]:
    parts = itertools.product(COLOURS.split(), MATERIALS.split(), ITEMS.split())
    labels = [" ".join(words) for words in parts]
    random.Random(0).shuffle(labels)  # the prompt shows the first few, so they should differ
    return labels


async def classify(
    model: Model, labels: list[str], texts: list[str], examples: Sequence[Message] = ()
) -> None:
    agent = Agent(
        model,
        instructions="Give the label that describes the user's text.",
        output_type=Annotated[str, Choices(labels, show=5)],
    )
    print(f"labels  {len(set(labels)):,}")
    results = await asyncio.gather(*(agent.run(text, message_history=examples) for text in texts))
    for text, result in zip(texts, results, strict=True):
        print(f"{text!r} -> {result.output!r} ({result.usage.input_tokens} tokens of prompt)")


def read_labels(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [label for line in lines if (label := line.strip())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", nargs="*", default=LISTINGS, help="what to classify")
    parser.add_argument("--labels", type=Path, help="a UTF-8 file with one label a line")
    parser.add_argument("--model", default=MODEL, help="a Hugging Face Hub id or a folder")
    options = parser.parse_args()
    try:
        labels = read_labels(options.labels) if options.labels else catalogue()
        with TransformersModel(options.model) as model:
            asyncio.run(classify(model, labels, options.texts, [] if options.labels else EXAMPLES))
    except (AgentGrammarError, OSError, UnicodeDecodeError) as error:
        sys.exit(f"{type(error).__name__}: {str(error)!r}")


if __name__ == "__main__":
    main()
