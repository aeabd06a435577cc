"""Prints the licence texts of all that the binary and its page are built from."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

NOTICE = re.compile(r"(licen[cs]es?|copying|notice)([-._].*)?", re.IGNORECASE)


def cargo(*args: str) -> str:
    return subprocess.check_output(["cargo", *args, "--locked"], text=True)


def linked(*args: str) -> set[tuple[str, ...]]:
    lines = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none", *args).splitlines()
    return {tuple(line.split()[:2]) for line in lines}


def main() -> None:
    used = linked("-p=calve") | linked("-p=calve-web", "--target=wasm32-unknown-unknown")
    # It is a build dependency that holds the source of OpenSSL.
    builders = {"openssl-src"}
    owners = defaultdict(set)
    for package in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        name, version = package["name"], package["version"]
        if package["source"] and ((name, f"v{version}") in used or name in builders):
            # A crate that holds a C library has that library's texts further down.
            paths = Path(package["manifest_path"]).parent.rglob("*")
            texts = [path for path in paths if NOTICE.fullmatch(path.name) and path.is_file()]
            for path in texts:
                owners[path.read_text(errors="replace").strip()].add(f"{name} {version}")
            if not texts:
                owners[f"Licensed as {package['license']}."].add(f"{name} {version}")
    print("Where a library offers a choice of licences, Calve takes a permissive one.\n")
    for text, names in owners.items():
        print("=" * 100, ", ".join(sorted(names)), "", text, "", sep="\n")


if __name__ == "__main__":
    main()
