"""From the rename of a certificate to the start of a hook."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .build import REPOSITORY
from .figure import Figure, MeasurementError

MANY = 10_000
INOTIFYWAIT = "inotifywait -mq -e moved_to {dir} | while read -r _; do {hook}; done"
# Given the two files by name, it sees only the first rename.
WATCHEXEC = "exec watchexec -pn -w {dir} --exts crt,key -- {hook}"
# Keeps clear of afresh's --min-interval.
QUICK = ("--gap=1.1", "--count=100")
# A stage stands still until the last revision has passed its trial.
SLOW = ("--gap=2.6", "--count=45")


def median_ms(job: tuple[str, ...]) -> float:
    command, *options = job
    tool = [sys.executable, str(REPOSITORY / "tools/latency.py"), "--json", "--startup=5"]
    done = subprocess.run(
        [*tool, "--idle=0", f"--cmd={command}", *options],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise MeasurementError(f"{command}: {done.stdout}{done.stderr}")
    return float(json.loads(done.stdout)["p50_ms"])


def latency(afresh: Path) -> Iterator[Figure]:
    """From a rename to the hook (3 minutes)."""
    watch = f"exec {shlex.quote(str(afresh))} watch --exec {{hook}}"
    pair = watch + " --cert {cert} --key {key}"
    with tempfile.TemporaryDirectory(prefix="stage-", dir="/dev/shm") as stage:
        jobs = {
            "pair": (pair, *QUICK),
            "loop": (INOTIFYWAIT, *QUICK),
            "staged": (f"{pair} --stage {stage}", *SLOW),
            "slow loop": (INOTIFYWAIT, *SLOW),
            "directory": (watch + " --file {dir}", f"--files={MANY}", *SLOW),
            "watchexec": (WATCHEXEC, f"--files={MANY}", *SLOW),
        }
        # At the same time, so that all meet the same noise.
        with ThreadPoolExecutor(len(jobs)) as executor:
            ms = dict(zip(jobs, executor.map(median_ms, jobs.values()), strict=True))
    loop = "An inotifywait loop"
    yield Figure("Rename to hook", ms["pair"], loop, ms["loop"], "ms", most_ratio=1.25)
    what = "The same, with a stage on a tmpfs"
    yield Figure(what, ms["staged"], loop, ms["slow loop"], "ms", most_ratio=2)
    what = f"The same, in a directory of {MANY:,} files"
    yield Figure(what, ms["directory"], "watchexec", ms["watchexec"], "ms", most=150)
