"""A project that has installed the npm package's tarball, with the samples of its docs."""

import os
import re
import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("javascript")
from javascript import JavaScript, run  # noqa: E402

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """Its TypeScript is compiled with `--strict`, which checks the package's declarations too."""
    built, outer = Path(os.environ["CALVE_WASM"]), tmp_path_factory.mktemp("npm")
    (tarball,) = built.glob("*.tgz")
    # The tools are found one folder up, so that the package is all that the project installs.
    (outer / "node_modules").symlink_to((built / "node_modules").resolve())
    project = outer / "project"
    project.mkdir()
    (project / "package.json").write_text('{"type": "module"}')
    run(project, "npm", "install", "--offline", "--no-audit", "--cache", outer / "cache", tarball)

    readme = (project / "node_modules/calve/README.md").read_text()
    assert readme == (HERE.parents[1] / "docs/reference/javascript.md").read_text(), (
        "the tarball is stale"
    )
    for sample, name in re.findall(r"^```ts\n(// (\S+)\n.*?)^```", readme, re.M | re.S):
        (project / name).write_text(sample)
    assert len(list(project.glob("*.ts"))) == readme.count("```ts")
    for source in [*HERE.glob("*.ts"), *HERE.glob("*.mjs")]:
        shutil.copy(source, project)
    options = ["--strict", "--module", "nodenext", "--target", "es2022", "--types", "node"]
    run(project, outer / "node_modules/.bin/tsc", *options, *project.glob("*.ts"))
    return project


@pytest.fixture
def js(project, calve):
    return JavaScript(project, calve)
