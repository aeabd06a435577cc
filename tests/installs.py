"""Each way to install Calve, tried outside the checkout. `scripts/dev installs` runs these.

They need the builds that are shipped, which take too long for `scripts/dev test`.
"""

import csv
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

from support.calve import Calve
from support.engines import open_table
from support.linking import libraries_beyond_libc

ROOT = Path(__file__).parent.parent
EVENTS = ROOT / "examples/events.csv"


def built(pattern):
    [path] = (ROOT / "dist").glob(pattern)
    return path


def check(binary, folder, has_viewer=True):
    """Loads, reads and compacts with an empty environment, and fetches the viewer."""
    calve = Calve(binary, folder)
    assert sys.platform != "linux" or not libraries_beyond_libc(binary)
    for _ in range(5):
        calve.run("ingest", "-", "t", "--format=csv", stdin=EVENTS.read_bytes(), env={})
    calve.run("compact", "t", env={})
    expected = sorted(5 * [row["name"] for row in csv.DictReader(EVENTS.open())])
    read = calve.run("read", "t", "--format=csv", env={}).stdout.decode().splitlines()
    assert sorted(row["name"] for row in csv.DictReader(read)) == expected
    scan = open_table(folder / "t").scan()
    assert len(scan.plan_files()) == 1
    assert sorted(name or "" for name in scan.to_arrow()["name"].to_pylist()) == expected

    if not has_viewer:
        assert "without the viewer" in calve.fails("view", "t", "--no-open", env={})
        return
    with calve.start("view", "t", "--no-open", "--port=0", stdout=subprocess.PIPE, env={}) as view:
        try:
            url = view.stdout.readline().decode().strip()
            assert b"<html" in urlopen(url).read()
            for module in "page_bg.wasm", "engine_bg.wasm":
                assert urlopen(urljoin(url, module)).read().startswith(b"\0asm")
        finally:
            view.kill()


def test_the_archive(tmp_path):
    with tarfile.open(built("*.tar.gz")) as archive:
        archive.extractall(tmp_path / "opt")
    [folder] = (tmp_path / "opt").iterdir()
    assert {"LICENSE", "completions", "examples"} < {path.name for path in folder.iterdir()}
    assert "librdkafka" in (folder / "LICENSE-THIRD-PARTY").read_text()
    check(folder / "calve", tmp_path)


def test_the_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    scripts = tmp_path / "venv/bin"
    subprocess.run([scripts / "pip", "install", "--no-index", built("*.whl")], check=True)
    assert list(tmp_path.glob("venv/**/LICENSE-THIRD-PARTY"))
    check(scripts / "calve", tmp_path)


def test_cargo_install_from_git(tmp_path):
    """It installs what is committed. The profile is the one whose dependencies are built."""
    command = ["cargo", "install", "--locked", "--git", ROOT.as_uri(), "calve"]
    env = {name: value for name, value in os.environ.items() if name != "CALVE_PAGE"}
    subprocess.run([*command, "--root", tmp_path / "cargo"], cwd=tmp_path, env=env, check=True)
    check(tmp_path / "cargo/bin/calve", tmp_path, has_viewer=False)


def test_every_library_builds_from_its_package():
    names = ["core", "decode", "table", "connect", "ingest", "sql", "browser"]
    packages = [f"--package=calve-{name}" for name in names]
    command = ["cargo", "package", "--locked", "--all-features", *packages]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"CARGO_PROFILE_DEV_DEBUG": "0"}, check=True)


def test_the_smaller_build_compiles():
    features = ["--no-default-features", "--features=kafka"]
    subprocess.run(["cargo", "check", "--locked", "-p=calve", *features], cwd=ROOT, check=True)
