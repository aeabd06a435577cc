"""The fuzz targets accept their seeds, so that fuzzing starts from inputs that go deep."""

import re
import subprocess
import sys
from pathlib import Path

FUZZ = Path(__file__).parent.parent / "fuzz"


def test_every_target_accepts_its_seeds(binary, tmp_path):
    program = binary.parent / "examples" / "fuzz"
    command = [sys.executable, FUZZ / "run.py", program, tmp_path, "--seconds=0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    targets = re.findall(r'"([\w-]+)" => ', (FUZZ / "src/main.rs").read_text())
    assert sorted(line.split()[0] for line in done.stdout.splitlines()) == targets
