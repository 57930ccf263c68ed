#!/usr/bin/env python3
"""Print the licences of afresh and of everything that its static binary contains."""

from __future__ import annotations

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
LICENCE_FILE = re.compile(r"(licen[cs]e|copying|notice|unlicense)", re.IGNORECASE)
INTRODUCTION = """\
afresh is licensed under MIT or Apache-2.0, at your option.

Its static binary also contains Rust's standard library (MIT or Apache-2.0), the crates below,
and the GNU C Library (LGPL-2.1 or later), whose source is at https://sourceware.org/glibc/.
To use another C library, build afresh from its source with `cargo build --release`.
"""


def cargo(command: str) -> str:
    arguments = ["cargo", *command.split(), "--locked"]
    return subprocess.check_output(arguments, cwd=REPOSITORY, text=True)


def main() -> None:
    targets = "--target x86_64-unknown-linux-gnu --target aarch64-unknown-linux-gnu"
    tree = cargo(f"tree --package afresh-cli {targets} --edges normal,no-proc-macro --prefix none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    users: defaultdict[str, list[str]] = defaultdict(list)
    print(INTRODUCTION)
    for package in json.loads(cargo("metadata --format-version 1"))["packages"]:
        name = f"{package['name']} v{package['version']}"
        if name not in linked:
            continue
        print(f"{name}: {package['license']}")
        for path in sorted(Path(package["manifest_path"]).parent.iterdir()):
            if path.is_file() and LICENCE_FILE.match(path.name):
                users[path.read_text(errors="replace").strip()].append(package["name"])
    for text, names in users.items():
        print(f"\n{'-' * 72}\nFrom {', '.join(names)}:\n\n{text}")


if __name__ == "__main__":
    main()
