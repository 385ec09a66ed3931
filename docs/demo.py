"""Runs the quickstart on the demo model, and draws what it prints as `demo.svg`.

python docs/demo.py
"""

import io
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

DOCS = Path(__file__).parent
SCRIPT = "examples/quickstart.py"
COLUMNS = 100
GUTTER = 10
COLOURS = {
    "question": "white",
    "thinking": "magenta",
    "call": "cyan",
    "result": "cyan",
    "answer": "green",
    "output": "green",
}


def draw(printed: str) -> str:
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text(f"$ python {SCRIPT}", "bold"))
    for line in printed.splitlines():
        wrapped = textwrap.fill(line, COLUMNS, subsequent_indent=" " * GUTTER)
        colour = COLOURS.get(line[:GUTTER].strip())
        text = Text(wrapped, "" if colour else "dim")
        if colour:
            text.stylize(f"bold {colour}", 0, GUTTER)
        console.print(text)
    svg = console.export_svg(title="agentgrammar", theme=MONOKAI, unique_id="demo")
    # rich's template fetches its font from a CDN. The reader's monospace font does as well.
    return re.sub(r"\s*(@font-face \{.*?\}|<!--.*?-->)", "", svg, flags=re.DOTALL)


if __name__ == "__main__":
    run = subprocess.run(
        [sys.executable, SCRIPT], cwd=DOCS.parent, stdout=subprocess.PIPE, text=True, check=True
    )
    (DOCS / "demo.svg").write_text(draw(run.stdout), encoding="utf-8")
