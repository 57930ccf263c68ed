"""What takes a compiler: the first command, the binary's size, and the library."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .figure import Figure, MeasurementError

REPOSITORY = Path(__file__).resolve().parents[2]
# What the README's first command took in the first release, on two cores.
FIRST_RELEASE_SECONDS = 320
LIBRARY_GOALS = {"rename to new certificate served": 1.0, "read of a value": 1.2}
HANDSHAKE_GOAL = 1.03


def run(command: str, cwd: Path = REPOSITORY, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, shell=True, cwd=cwd, env=env, capture_output=True, check=False)
    if done.returncode:
        raise MeasurementError(f"{command}: {done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout.decode()


def static_binary(copy: Path, flags: str = "") -> Path:
    """Build as a release does. It is copied, since the next build takes its place."""
    return Path(shutil.copy(run(f"tools/build-static {flags}").strip(), copy))


def first_command(_afresh: Path) -> Iterator[Figure]:
    """The README's first command, in a fresh clone with the crates downloaded (3 minutes)."""
    readme = (REPOSITORY / "README.md").read_text()
    command = readme.partition("```sh\n")[2].splitlines()[0].partition("#")[0].strip()
    env = {name: value for name, value in os.environ.items() if not name.startswith("CARGO_")}
    env |= {name: value for name, value in os.environ.items() if name == "CARGO_HOME"}
    with tempfile.TemporaryDirectory(prefix="clone-") as tmp:
        run(f"git clone --quiet . {tmp}")
        run("cargo fetch --locked", Path(tmp))
        started = time.monotonic()
        run(command, Path(tmp), env)
        seconds = time.monotonic() - started
    what, peer = "The README's first command", "The first release's"
    yield Figure(what, seconds, peer, FIRST_RELEASE_SECONDS, "s", most_ratio=0.5)


def size(afresh: Path) -> Iterator[Figure]:
    """The stripped binary, and a second one without features (4 minutes)."""
    with tempfile.TemporaryDirectory(prefix="size-") as tmp:

        def stripped(program: Path | str | None) -> float:
            subprocess.run(["strip", "-o", Path(tmp, "stripped"), str(program)], check=True)
            return Path(tmp, "stripped").stat().st_size / 2**20

        lean = static_binary(Path(tmp, "lean"), "--no-default-features")
        peer = stripped(shutil.which("watchexec"))
        yield Figure("The static binary", stripped(afresh), "watchexec", peer, "MiB", most=12)
        what = "Without Kubernetes and Azure"
        yield Figure(what, stripped(lean), "watchexec", peer, "MiB", most=6)


def library(_afresh: Path) -> Iterator[Figure]:
    """The library's reads, handshakes and rotation (4 minutes)."""
    output = run("cargo bench --quiet --locked -p afresh --features rustls-023 --bench peers")
    rows = re.findall(r"^(.+?) +([\d.]+) (\S+) +([\d.]+) \3 +[\d.]+  (.+)$", output, re.MULTILINE)
    if len(rows) != len(output.strip().splitlines()) - 1:
        raise MeasurementError(f"cannot read this:\n{output}")
    for what, ours, unit, theirs, peer in rows:
        goal = LIBRARY_GOALS.get(what, HANDSHAKE_GOAL)
        yield Figure(f"Library: {what}", float(ours), peer, float(theirs), unit, most_ratio=goal)
