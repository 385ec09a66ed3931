import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.grammar.hostile import CASES


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_under_a_memory_cap_each_is_followed_or_meets_its_limit_and_the_engine_goes_on():
    process = subprocess.run(
        [sys.executable, "-m", "tests.grammar.hostile"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout) == {name: outcome for name, (_, outcome) in CASES.items()}
