"""Memory and CPU time at rest, and under slow clients."""

from __future__ import annotations

import contextlib
import shlex
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from latency import proc_number
from rotations import CERT, KEY, make_pair, replace_pair, watcher, write

from .figure import Figure, MeasurementError

SIDECARS = 20
RULES = 10_000
PAIRS = 2_000
SLOW_CLIENTS = 100
# Takes in two of afresh's full re-reads.
IDLE_SECONDS = 100
PATIENCE_SECONDS = 300
HOOK = "touch noticed"

Process = subprocess.Popen[bytes]


def cpu_seconds(process: Process) -> float:
    # The id that clock_getcpuclockid gives. Unlike /proc/PID/task, it keeps ended threads.
    return time.clock_gettime_ns(~process.pid << 3 | 2) / 1e9


def kibibytes(process: Process, kind: str = "Anonymous") -> int:
    return proc_number(Path(f"/proc/{process.pid}/smaps_rollup"), kind)


def wait_for_rest(process: Process) -> None:
    deadline, used = time.monotonic() + PATIENCE_SECONDS, -1.0
    while process.poll() is None and time.monotonic() < deadline:
        before, used = used, cpu_seconds(process)
        if used - before < 0.005:
            return
        time.sleep(1)
    raise MeasurementError(f"{process.args!r} has exited, or does not come to rest")


@contextlib.contextmanager
def watching(command: str, base: Path, copies: int = 1) -> Iterator[list[Process]]:
    """Watchers at rest. They count only if a rotation of tree/0 afterwards runs the hook."""
    with contextlib.ExitStack() as stack:
        output = base / "output"
        started = [watcher(f"exec {command}", base, output) for _ in range(copies)]
        processes = [stack.enter_context(each) for each in started]
        with ThreadPoolExecutor(copies) as executor:
            list(executor.map(wait_for_rest, processes))
        yield processes
        (base / "noticed").unlink(missing_ok=True)
        replace_pair(base / "tree/0", make_pair(1))
        deadline = time.monotonic() + 30
        while not (base / "noticed").exists():
            if time.monotonic() > deadline:
                raise MeasurementError(f"{command} noticed no change: {output.read_text()}")
            time.sleep(0.05)


@contextlib.contextmanager
def tree_of(count: int, are_distinct: bool = False) -> Iterator[Path]:
    """A directory with pairs in tree/0, tree/1 and so on."""
    with tempfile.TemporaryDirectory(prefix="resources-") as tmp, ThreadPoolExecutor() as executor:
        pairs = executor.map(make_pair, range(count)) if are_distinct else [make_pair(0)] * count
        for index, pair in enumerate(pairs):
            write(Path(tmp, f"tree/{index}"), pair)
        yield Path(tmp)


def watch(afresh: Path, flags: str) -> str:
    return f"{shlex.quote(str(afresh))} watch {flags}"


def watchexec(directory: str) -> str:
    return f"watchexec -pn -w {directory} -- {HOOK}"


def sidecars(afresh: Path) -> Iterator[Figure]:
    """The proportional set size of each of 20 watchers (10 seconds)."""
    ours = watch(afresh, f"--cert tree/0/{CERT} --key tree/0/{KEY} --exec '{HOOK}'")
    sizes = []
    for command in (ours, watchexec("tree/0")):
        with tree_of(1) as base, watching(command, base, SIDECARS) as processes:
            sizes.append(statistics.mean(kibibytes(each, "Pss") for each in processes) / 1024)
    what = f"Memory of each of {SIDECARS} sidecars (PSS)"
    yield Figure(what, sizes[0], "watchexec", sizes[1], "MiB", most_ratio=1)


def pairs(afresh: Path) -> Iterator[Figure]:
    """The private memory of one more pair in a rule (1 minute)."""
    costs = []
    with tree_of(PAIRS, are_distinct=True) as base:
        for command in (watch(afresh, f"--exec '{HOOK}' --file {{}}"), watchexec("{}")):
            sizes = []
            for directory in ("tree/0", "tree"):
                with watching(command.format(directory), base) as [process]:
                    sizes.append(kibibytes(process))
            costs.append((sizes[1] - sizes[0]) / (PAIRS - 1))
    peer = "watchexec, which reads none"
    yield Figure("Memory of a pair", costs[0], peer, costs[1], "KiB", most=4)


def rules(afresh: Path) -> Iterator[Figure]:
    """10,000 rules of one pair each: at rest, and under slow clients (3 minutes)."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = watch(afresh, f"--config afresh.toml --status-addr 127.0.0.1:{port}")
    with tree_of(RULES) as base, tree_of(RULES) as peers_base:
        write_config(base, 1)
        with watching(command, base) as [process]:
            one = kibibytes(process)
        with watching(watchexec("tree/0"), peers_base) as [process]:
            peers_one = kibibytes(process)
        write_config(base, RULES)
        with watching(command, base) as [ours], watching(watchexec("tree"), peers_base) as [peer]:
            before = [cpu_seconds(each) for each in (ours, peer)]
            time.sleep(IDLE_SECONDS)
            after = [cpu_seconds(each) for each in (ours, peer)]
            cpu = [
                (end - start) / IDLE_SECONDS * 100 for start, end in zip(before, after, strict=True)
            ]
            cost = (kibibytes(ours) - one) / (RULES - 1)
            yield Figure("Memory of a rule", cost, "A watchexec each", peers_one, "KiB", most=10)
            what = f"CPU of {RULES:,} idle rules"
            yield Figure(what, cpu[0], "watchexec, which never polls", cpu[1], "%", most=1)
            yield from under_slow_clients(ours, port)


def write_config(base: Path, count: int) -> None:
    tables = (
        f'[[rule]]\nname = "rule-{index}"\nexec = "{HOOK}"\n'
        f'cert = "tree/{index}/{CERT}"\nkey = "tree/{index}/{KEY}"\n'
        for index in range(count)
    )
    (base / "afresh.toml").write_text("\n".join(tables))


def under_slow_clients(afresh: Process, port: int) -> Iterator[Figure]:
    """The clients ask for /metrics, and read nothing."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def sample() -> tuple[float, float]:
        started = time.monotonic()
        direct.open(f"http://127.0.0.1:{port}/healthz", timeout=PATIENCE_SECONDS).read()
        millis = (time.monotonic() - started) * 1000
        time.sleep(0.05)
        return millis, kibibytes(afresh) / 1024

    def worst() -> list[float]:
        return [max(each) for each in zip(*(sample() for _ in range(40)), strict=True)]

    alone = worst()
    with contextlib.ExitStack() as stack:
        for _ in range(SLOW_CLIENTS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost: afresh\r\n\r\n")
        loaded = worst()
    what, peer = f"Their slowest `/healthz`, with {SLOW_CLIENTS} slow clients", "With none"
    yield Figure(what, loaded[0], peer, alone[0], "ms", most=100)
    yield Figure("Their memory meanwhile", loaded[1], peer, alone[1], "MiB", most_ratio=1.05)
