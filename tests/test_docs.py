"""Runs the Python blocks of the README and of every page of the manual.

A page's blocks run in order and share one namespace. If a block has `# prints:` comments, they are
the lines of its output. A comment right above a block changes what is asked of it:

    <!-- needs: a vLLM server -->    It is only compiled, and its imports from agentgrammar run.
    <!-- raises: UserError -->       It must raise an exception of that class.
"""

import ast
import asyncio
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest
from opentelemetry import trace

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(
    r"^(?:<!-- (\w+): ([^\n]*) -->\n)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE
)
PAGES = [
    path
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if BLOCK.search(path.read_text(encoding="utf-8"))
]


def our_imports(tree):
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return ast.Module([node for node in imports if node.module.startswith("agentgrammar")], [])


def install(monkeypatch, provider):
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_of_a_page_does_what_it_says(page, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    module = ModuleType("page")  # a real module, where Pydantic can look up annotations
    monkeypatch.setitem(sys.modules, "page", module)
    # A provider can be installed only once in a process, and would outlive its page.
    monkeypatch.setattr(
        trace, "set_tracer_provider", lambda provider: install(monkeypatch, provider)
    )
    text = page.read_text(encoding="utf-8")

    def run(tree):
        code = compile(tree, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(pending := eval(code, vars(module))):
            runner.run(pending)

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        for block in BLOCK.finditer(text):
            directive, argument, source = block.groups()
            tree = ast.parse("\n" * text.count("\n", 0, block.start(3)) + source, page)
            if directive == "needs":
                run(our_imports(tree))
                continue
            if directive == "raises":
                with pytest.raises(Exception) as caught:  # noqa: PT011
                    run(tree)
                assert caught.typename == argument
            else:
                assert directive is None
                run(tree)
            printed = capsys.readouterr().out.splitlines()
            if promised := re.findall(r"# prints: (.*)", source):
                assert printed == promised
