"""The package as a whole: what importing it loads."""

import subprocess
import sys
from pathlib import Path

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
