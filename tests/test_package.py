"""The package as a whole: what importing it loads, and its manual."""

import ast
import asyncio
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_declaring_an_agent_loads_nothing_heavy():
    program = (
        "import sys, agentgrammar, agentgrammar.events, agentgrammar.models\n"
        "def double(n: int): return 2 * n\n"
        "agentgrammar.Agent('some/model', tools=[double], output_type=list[int])\n"
        "heavy = {'torch', 'transformers', 'llvmlite', 'numpy', 'agentgrammar.engine'}\n"
        "print(sorted(heavy & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, cwd=ROOT)
    assert (done.stdout, done.stderr) == ("[]\n", "")


@pytest.mark.parametrize("page", ["agents", "tools", "events", "models"])
def test_the_examples_of_a_page_run_and_print_what_they_say(page, capsys):
    """A page's blocks share one namespace. Each `# prints:` comment is a line of output."""
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    namespace = {"__name__": "__main__"}
    for block in blocks:
        code = compile(block, f"{page}.md", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(pending := eval(code, namespace)):
            asyncio.run(pending)
        assert capsys.readouterr().out.splitlines() == re.findall(r"# prints: (.*)", block)
