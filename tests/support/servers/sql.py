"""PostgreSQL, with one user, who needs a password."""

import os
import pwd
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.servers.process import HOST, TOOLS, free_ports, made, program, running

USER, PASSWORD = "calve", "calve-secret"


@dataclass(frozen=True)
class Postgres:
    url: str


@contextmanager
def postgres(folder: Path, **settings: str) -> Iterator[Postgres]:
    """`settings` are the server's parameters, such as `wal_level`."""
    folder, (port,) = made(folder), free_ports(1)
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    programs = program("initdb", *debian, TOOLS / "postgres/bin").parent
    home = folder
    options: dict[str, Any] = {"env": {"TZ": "GMT"}}
    with ExitStack() as stack:
        if os.geteuid() == 0:
            # It refuses to run as root, and no one else may be able to reach `folder` or the cache.
            nobody = pwd.getpwnam("nobody")
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            private = tempfile.TemporaryDirectory(prefix="calve-postgres.", dir="/tmp")
            home = Path(stack.enter_context(private))
            if not all(parent.stat().st_mode & stat.S_IXOTH for parent in programs.parents):
                programs = shutil.copytree(programs.parent, home / "prefix", symlinks=True) / "bin"
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
        options["cwd"] = home

        (home / "password").write_text(PASSWORD)
        (home / "password").chmod(0o644)
        initdb = [str(programs / "initdb"), "--pgdata=data", "--no-sync", "--no-locale", "-EUTF8"]
        initdb += [f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"]
        done = subprocess.run(initdb, capture_output=True, text=True, timeout=180, **options)
        if done.returncode:
            raise RuntimeError(f"Postgres did not make its database:\n{done.stdout}{done.stderr}")

        def ready() -> bool:
            return (home / "data/postmaster.pid").read_text().split()[-1] == "ready"

        # No fsync, and no Unix socket.
        command = [str(programs / "postgres"), "-Ddata", f"-h{HOST}", f"-p{port}", "-F", "-k", ""]
        command += [f"--{name}={value}" for name, value in settings.items()]
        # Its children leave the process group. On SIGQUIT it ends them at once, and then itself.
        with running("Postgres", command, folder, ready, stop="QUIT", **options):
            yield Postgres(f"postgresql://{USER}:{PASSWORD}@{HOST}:{port}/postgres")
