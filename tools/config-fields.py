#!/usr/bin/env python3
"""Print the fields of the control plane's configs, release by release, as `afresh node` needs them.

    tools/config-fields.py BIN_DIR... >crates/afresh-node/src/validate/fields.yaml

Each directory holds kube-apiserver, kube-scheduler and kubelet of one release, for x86-64 or arm64.
Give every minor release from the oldest to the newest. The fields are read from the descriptions of
types that Go keeps in a program for reflection, which are what its decoder goes by.
"""

from __future__ import annotations

import argparse
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

APISERVER = "k8s.io/apiserver/pkg/apis/apiserver"
ADMISSION = "k8s.io/apiserver/pkg/admission/plugin"
PLUGINS = "k8s.io/kubernetes/plugin/pkg/admission"
VERSIONS = ("v1alpha1", "v1beta1", "v1beta3", "v1")

# The program, the API group, the Go package that has a directory for each version, and the kinds.
GROUPS = [
    (
        "kube-apiserver",
        "apiserver.config.k8s.io",
        APISERVER,
        "AdmissionConfiguration|AuthenticationConfiguration|AuthorizationConfiguration"
        "|EgressSelectorConfiguration|EncryptionConfiguration|TracingConfiguration",
    ),
    # Where the encryption config was until 1.29.
    (
        "kube-apiserver",
        "apiserver.config.k8s.io",
        "k8s.io/apiserver/pkg/apis/config",
        "EncryptionConfiguration",
    ),
    (
        "kube-apiserver",
        "apiserver.config.k8s.io",
        f"{ADMISSION}/webhook/config/apis/webhookadmission",
        "WebhookAdmission",
    ),
    ("kube-apiserver", "audit.k8s.io", "k8s.io/apiserver/pkg/apis/audit", "Policy"),
    (
        "kube-apiserver",
        "eventratelimit.admission.k8s.io",
        f"{PLUGINS}/eventratelimit/apis/eventratelimit",
        "Configuration",
    ),
    (
        "kube-apiserver",
        "pod-security.admission.config.k8s.io",
        "k8s.io/pod-security-admission/admission/api",
        "PodSecurityConfiguration",
    ),
    (
        "kube-apiserver",
        "podtolerationrestriction.admission.k8s.io",
        f"{PLUGINS}/podtolerationrestriction/apis/podtolerationrestriction",
        "Configuration",
    ),
    (
        "kube-apiserver",
        "resourcequota.admission.k8s.io",
        f"{ADMISSION}/resourcequota/apis/resourcequota",
        "Configuration",
    ),
    ("kube-apiserver", "", "k8s.io/client-go/tools/clientcmd/api", "Config"),
    (
        "kube-scheduler",
        "kubescheduler.config.k8s.io",
        "k8s.io/kube-scheduler/config",
        r"KubeSchedulerConfiguration|\w+Args",
    ),
    ("kubelet", "", "k8s.io/api/core", "Pod"),
    ("kubelet", "kubelet.config.k8s.io", "k8s.io/kubelet/config", "KubeletConfiguration"),
]

# Types that are registered under other names than their package and their own suggest.
CONFIG, LEGACY = "apiserver.config.k8s.io", "apiserver.k8s.io"
REGISTERED = {
    f"{CONFIG}/v1alpha1 AdmissionConfiguration": [f"{LEGACY}/v1alpha1 AdmissionConfiguration"],
    f"{CONFIG}/v1 WebhookAdmission": [f"{CONFIG}/v1 WebhookAdmissionConfiguration"],
    f"{CONFIG}/v1 EncryptionConfiguration": [
        f"{CONFIG}/v1 EncryptionConfiguration",
        "v1 EncryptionConfig",
    ],
    "resourcequota.admission.k8s.io/v1 Configuration": [f"{CONFIG}/v1 ResourceQuotaConfiguration"],
} | {
    f"{CONFIG}/{it} EgressSelectorConfiguration": [f"{LEGACY}/{it} EgressSelectorConfiguration"]
    for it in VERSIONS
}

# The numbers of reflect.Kind.
SCALARS = {1: "bool", 2: "int64", 5: "int32", 6: "int64", 10: "int64", 11: "int64", 24: "string"}
SCALARS |= {13: "number", 14: "number"}
BYTE, MAP, POINTER, SLICE, STRUCT = 8, 21, 22, 23, 25
# Of the types that decode themselves, these are understood, and the others take any value.
SELF_DECODING = {"v1.Duration": "duration", "v1.Time": "time"}


@dataclass
class Shape:
    """`kind` is a scalar's name, "list", "map" or "object". An element is the child named ""."""

    kind: str
    children: dict[str, Shape] = field(default_factory=dict)
    releases: list[int] = field(default_factory=list)

    def merge(self, other: Shape, release: int) -> None:
        self.releases.append(release)
        if other.kind != self.kind:
            self.kind, self.children = "any", {}
            return
        for name, child in other.children.items():
            self.children.setdefault(name, Shape(child.kind)).merge(child, release)


class Program:
    """The type descriptions of a 64-bit Go program, from Go 1.20 on. A type is its address."""

    def __init__(self, path: Path) -> None:
        self.bytes = path.read_bytes()
        (table,) = struct.unpack_from("<Q", self.bytes, 40)
        count, names = struct.unpack_from("<HH", self.bytes, 60)
        headers = [struct.unpack_from("<I12xQQQ", self.bytes, table + 64 * n) for n in range(count)]
        self.sections = {}
        for name, address, offset, size in headers:
            start = headers[names][2] + name
            self.sections[self.bytes[start : self.bytes.index(0, start)]] = (address, offset, size)
        links, _, size = self.sections.get(b".typelink") or self.sections[b".data.rel.ro.typelink"]
        # The runtime's record of the module has the start of the types 56 bytes before this slice.
        module = self.bytes.index(struct.pack("<QQQ", links, size // 4, size // 4))
        self.base: int = struct.unpack_from("<Q", self.bytes, module - 56)[0]
        self.linked = [self.base + it for it in self.read(f"<{size // 4}i", links)]

    def offset(self, address: int) -> int:
        for start, offset, size in self.sections.values():
            if 0 < start <= address < start + size:
                return int(offset + address - start)
        sys.exit(f"{address:#x} is in no section; Go may have changed its layout of types")

    def read(self, layout: str, address: int) -> tuple[int, ...]:
        return struct.unpack_from(layout, self.bytes, self.offset(address))

    def name(self, address: int) -> tuple[str, str, bool]:
        """A name, its tag, and whether it is that of an embedded field."""
        at = self.offset(address)
        flags, at, texts = self.bytes[at], at + 1, ["", ""]
        for n in range(2 if flags & 2 else 1):
            length, shift = 0, 0
            while shift == 0 or self.bytes[at - 1] & 0x80:
                length, shift, at = length | (self.bytes[at] & 0x7F) << shift, shift + 7, at + 1
            texts[n], at = self.bytes[at : at + length].decode(), at + length
        return texts[0], texts[1], bool(flags & 8)

    def kind(self, of: int) -> int:
        return self.read("B", of + 23)[0] & 31

    def spelling(self, of: int) -> str:
        return self.name(self.base + self.read("<i", of + 40)[0])[0].lstrip("*")

    def element(self, of: int) -> int:
        return self.read("<Q", of + (56 if self.kind(of) == MAP else 48))[0]

    def structs(self) -> Iterator[tuple[str, str, int]]:
        """Each named struct that has methods, with its package and its name."""
        for pointer in self.linked:
            of = self.element(pointer) if self.kind(pointer) == POINTER else pointer
            if self.kind(of) == STRUCT and self.read("B", of + 20)[0] & 1:
                package = self.name(self.base + self.read("<i", of + 80)[0])[0]
                # Kubernetes up to 1.29 builds its own libraries as vendored ones.
                yield package.rpartition("/vendor/")[2], self.spelling(of).partition(".")[2], of

    def decodes_itself(self, of: int) -> bool:
        (pointer,) = self.read("<i", of + 44)
        if pointer <= 0 or not self.read("B", self.base + pointer + 20)[0] & 1:
            return False
        extra = self.base + pointer + 56
        count, start = self.read("<4xH2xI", extra)
        names = (self.read("<i", extra + start + 16 * n)[0] for n in range(count))
        return any(self.name(self.base + name)[0] == "UnmarshalJSON" for name in names)

    def shape(self, of: int) -> Shape:
        kind = self.kind(of)
        if self.decodes_itself(of):
            return Shape(SELF_DECODING.get(self.spelling(of), "any"))
        if kind == POINTER:
            return self.shape(self.element(of))
        if kind == SLICE and self.kind(self.element(of)) == BYTE:
            return Shape("base64")
        if kind in (SLICE, MAP):
            return Shape("list" if kind == SLICE else "map", {"": self.shape(self.element(of))})
        if kind != STRUCT:
            return Shape(SCALARS.get(kind, "any"))
        fields, count = self.read("<QQ", of + 56)
        children: dict[str, Shape] = {}
        for n in range(count):
            name_at, inner = self.read("<QQ", fields + 24 * n)
            name, tag, is_embedded = self.name(name_at)
            key = match[1] if (match := re.search(r'json:"([^",]*)', tag)) else ""
            if is_embedded and not key:
                children |= self.shape(inner).children
            elif key != "-" and name[0].isupper():
                children[key or name] = self.shape(inner)
        return Shape("object", children)


def documents(directory: Path) -> Iterator[tuple[str, Shape]]:
    for name in sorted({program for program, *_ in GROUPS}):
        program = Program(directory / name)
        for package, kind, of in dict.fromkeys(program.structs()):
            parent, _, version = package.rpartition("/")
            for owner, group, known, kinds in GROUPS:
                is_wanted = (owner, known) == (name, parent) and re.fullmatch(kinds, kind)
                if is_wanted and version in VERSIONS:
                    title = f"{group}/{version} {kind}".lstrip("/")
                    yield from ((it, program.shape(of)) for it in REGISTERED.get(title, [title]))


def lines(name: str, shape: Shape, parent: list[int], seen: dict[str, str]) -> list[str]:
    """An entry of a mapping. One that repeats a long one of `seen` becomes an alias."""
    if shape.releases != parent:
        name += f" 1.{shape.releases[0]}-1.{shape.releases[-1]}"
    body = value(shape, seen)
    if shape.kind != "object" and len(body) == 1:
        return [f"{name}: {body[0]}"]
    identity, anchor = repr(shape), f"s{len(seen)}"
    if identity in seen:
        return [f"{name}: *{seen[identity]}"]
    seen[identity] = anchor
    return [f"{name}: &{anchor}{'' if body else ' {}'}", *(f"  {line}" for line in body)]


def value(shape: Shape, seen: dict[str, str]) -> list[str]:
    if shape.kind == "object":
        children = shape.children.items()
        return [line for it in children for line in lines(*it, shape.releases, seen)]
    if shape.kind == "map":
        inner = lines("'*'", shape.children[""], shape.releases, seen)
        return [f"{{{inner[0]}}}"] if len(inner) == 1 else inner
    if shape.kind == "list":
        first, *rest = value(shape.children[""], seen)
        return [f"- {first}", *(f"  {line}" for line in rest)] if rest else [f"[{first}]"]
    return [shape.kind]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directories", metavar="BIN_DIR", nargs="+", type=Path)
    releases = {}
    for directory in parser.parse_args().directories:
        version = subprocess.check_output([directory / "kube-apiserver", "--version"], text=True)
        releases[int(version.split(".")[1])] = directory
    minors = sorted(releases)
    if minors != list(range(minors[0], minors[-1] + 1)):
        parser.error("a minor release is missing between the oldest and the newest")

    table = Shape("object")
    for minor in minors:
        table.merge(Shape("object", dict(documents(releases[minor]))), minor)
    table.children = dict(sorted(table.children.items()))
    text = "\n".join(value(table, {}))
    text = re.sub(r" &(s\d+)", lambda it: it[0] if re.search(rf"\*{it[1]}\b", text) else "", text)
    print("# Made by tools/config-fields.py. A key is in all releases of its parent, or in those")
    print("# that follow it. The key '*' stands for any.")
    print(f"releases: 1.{minors[0]}-1.{minors[-1]}\n{text}")


if __name__ == "__main__":
    main()
