"""Fuzzes each parser, one to a core. What fails is kept, with its log, beside the corpus."""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from seeds import seeds


def fuzz(program: Path, folder: Path, good: list[bytes], seconds: int) -> tuple[bool, int]:
    """Runs the target that `folder` is named after: on its seeds, and then for `seconds`.

    Returns whether it found no fault, and how many inputs it tried.
    """
    corpus, log = folder / "corpus", folder / "log"
    corpus.mkdir(parents=True, exist_ok=True)
    paths = [corpus / f"seed-{n}" for n in range(len(good))]
    for path, seed in zip(paths, good, strict=True):
        path.write_bytes(seed)

    def passes(*args: str | Path, **env: str) -> bool:
        env |= {"CALVE_FUZZ": folder.name, "RUST_BACKTRACE": "1"}
        with log.open("w") as out:
            return subprocess.run([program, *args], env=env, cwd=folder, stderr=out).returncode == 0

    is_sound = passes(*paths, CALVE_FUZZ_SEEDS="1")
    if is_sound and seconds:
        is_sound = passes(corpus, f"-max_total_time={seconds}", "-timeout=20", "-max_len=16384")
    runs = re.findall(r"^#(\d+)", log.read_text(errors="replace"), re.MULTILINE) or [len(good)]
    return is_sound, int(runs[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    good = seeds(Path(os.environ["CALVE_BIN"]))
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(good)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each; 0 runs only the seeds")
    args = parser.parse_intermixed_args()

    def run(name: str) -> tuple[bool, int]:
        return fuzz(args.program, args.folder / name, good[name], args.seconds)

    names = args.targets or list(good)
    has_failed = False
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # Only this thread prints, since the lines of two threads can interleave.
        for name, (is_sound, inputs) in zip(names, pool.map(run, names), strict=True):
            outcome = "no fault" if is_sound else f"FAILED: see {args.folder / name / 'log'}"
            print(f"{name:10}{inputs:12,} inputs, {outcome}", flush=True)
            has_failed |= not is_sound
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
