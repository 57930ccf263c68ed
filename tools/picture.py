#!/usr/bin/env python3
"""Draw the README's picture from what afresh prints during three real changes under nginx.

    tools/picture.py target/debug/afresh >docs/rotation.svg

Needs nginx and openssl, and talks only to loopback.
"""

from __future__ import annotations

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.sax.saxutils import escape

COLUMNS = 104
LINE_HEIGHT = 19
CHARACTER_WIDTH = 7.85
MARGIN = 16
COLOURS = {"step": "#79c0ff", "INFO": "#e6edf3", "WARN": "#e3b341", "ERROR": "#ff7b72"}
PROVEN = "#56d364"
LOG_LINE = re.compile(r"\S+T(\S+)Z afresh (\w+) +(?:\[default\] )?(.*)")


def issue(name: str, issuer: str | None, is_ca: bool) -> None:
    """Write NAME.crt and NAME.key."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 90"
    command += f" -out {name}.crt -keyout {name}.key"
    command += f" -addext basicConstraints=CA:{str(is_ca).lower()}"
    command += f" -subj /CN={name}" if is_ca else " -subj /CN=localhost"
    command += "" if is_ca else " -addext subjectAltName=DNS:localhost"
    command += f" -CA {issuer}.crt -CAkey {issuer}.key" if issuer else ""
    subprocess.run(command.split(), check=True, capture_output=True)


def put(name: str, text: str) -> None:
    Path("next").write_text(text)
    Path("next").replace(Path("site", name))


def install(pair: str, *chain: str) -> None:
    put("tls.key", Path(f"{pair}.key").read_text())
    put("tls.crt", "".join(Path(f"{name}.crt").read_text() for name in (pair, *chain)))


def configure(port: int) -> None:
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    site = f"listen 127.0.0.1:{port} ssl; ssl_certificate tls.crt; ssl_certificate_key tls.key;"
    http = f"http {{ access_log off; {scratch} server {{ {site} }} }}"
    put("nginx.conf", f"daemon off; pid nginx.pid; error_log nginx.log; events {{}} {http}")


def lines_until(log: IO[str], last: str) -> Iterator[tuple[str, str]]:
    """afresh's own lines, each with its colour, up to one that holds `last`."""
    for line in log:
        if match := LOG_LINE.match(line):
            time, level, message = match.groups()
            colour = PROVEN if message.startswith("verified") else COLOURS[level]
            yield colour, f"{time[:-2]} {level:<5} {message}"
            if last in message:
                return
    sys.exit(f"afresh ended before it said {last!r}")


def record(afresh: Path, taken_port: int) -> Iterator[tuple[str, str]]:
    Path("site").mkdir()
    issue("root", None, is_ca=True)
    issue("intermediate", "root", is_ca=True)
    for name in ("first", "second"):
        issue(name, "intermediate", is_ca=False)
    install("first", "intermediate")
    with socket.create_server(("127.0.0.1", 0)) as free:
        configure(free.getsockname()[1])
    flags = "run --preset nginx --file site --stage stage --timeout 5s --"
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    server = "-e nginx.log -p . -c stage/nginx.conf"
    command = [str(afresh), *flags.split(), nginx, *server.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            list(lines_until(process.stderr, "verified"))
            yield COLOURS["INFO"], f"$ afresh {flags} nginx ..."
            yield COLOURS["step"], "1. A renewal arrives without its intermediate. It is held."
            install("second")
            yield from lines_until(process.stderr, "held")
            yield COLOURS["step"], "2. The chain is mended. It is delivered, and proven."
            install("second", "intermediate")
            yield from lines_until(process.stderr, "verified")
            yield COLOURS["step"], "3. A new config names a port that is taken. It is rolled back."
            configure(taken_port)
            yield from lines_until(process.stderr, "the last good files are back")
        finally:
            process.terminate()


def draw(lines: list[tuple[str, str]]) -> str:
    rows = []
    for colour, line in lines:
        rows += [(colour, "")] * (colour == COLOURS["step"])
        rows += [(colour, row) for row in textwrap.wrap(line, COLUMNS, subsequent_indent=" " * 17)]
    width, height = COLUMNS * CHARACTER_WIDTH + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    texts = (
        f'<text x="{MARGIN}" y="{MARGIN + number * LINE_HEIGHT - 5}" fill="{colour}"'
        f' xml:space="preserve">{escape(row)}</text>\n'
        for number, (colour, row) in enumerate(rows, 1)
        if row
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}"'
        ' font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="13">\n'
        f'<rect width="100%" height="100%" rx="8" fill="#0d1117"/>\n{"".join(texts)}</svg>'
    )


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    afresh = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as tmp, socket.create_server(("127.0.0.1", 0)) as taken:
        os.chdir(tmp)
        print(draw(list(record(afresh, taken.getsockname()[1]))))


if __name__ == "__main__":
    main()
