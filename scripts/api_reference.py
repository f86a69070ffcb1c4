"""Prints docs/api.md: each public function of the headers, with the start of its comment."""

import re
from pathlib import Path

HEADERS = Path(__file__).resolve().parents[1] / "include/mgi"
TOPICS = {
    "mgi.h": "Groups, channels and transfers",
    "device.cuh": "Kernels",
    "cpu.h": "CPU endpoints",
    "batch.h": "Batches",
    "hash.h": "Hashing",
    "ops.h": "Operators and collectives",
    "message.h": "Tagged messages",
    "active.h": "Active messages",
    "lattice.h": "Lattices",
    "halo.h": "Halos",
    "topology.h": "Topologies",
    "plan.h": "Plans",
}
INTRODUCTION = """\
# API reference

<!-- Made from the headers by scripts/api_reference.py. -->

This page lists the calls. The comment on each declaration has the full contract. What stays the
same between releases is under [Compatibility](install.md#compatibility).
"""
COMMENT = r"/\*\*(?!<)((?:(?!\*/).)*)\*/\s*"
FUNCTION = r"(?:template <[^\n]*>\s*)?(?:[\w<>.]+[ *]+)+(\w+)\("


def paragraphs(comment: str) -> list[str]:
    text = re.sub(r"^ *\*(?: |$)", "", comment, flags=re.MULTILINE)
    return [" ".join(part.split()) for part in text.split("\n\n")]


def as_markdown(text: str) -> str:
    code = r"`[^`]*`|\$?\b(?:MGI_|mgi_|_)[\w*]+(?:\(.*?\))?|\b\w+(?:\(\)|\[\w\])|@\w+"
    return re.sub(code, lambda found: f"`{found[0].strip('`$')}`", text).replace("|", "\\|")


def rules() -> str:
    comment = re.findall(COMMENT, (HEADERS / "mgi.h").read_text(), re.DOTALL)[0]
    rows = [found for part in paragraphs(comment) if (found := re.match(r"(\w+)\. (.*)", part))]
    lines = [f"| {row[1]} | {as_markdown(row[2])} |\n" for row in rows]
    return "| Subject | Rule, unless a call says otherwise |\n|---|---|\n" + "".join(lines)


def statuses() -> str:
    rows = re.findall(r'X\((\w+), (-?\d+), "(.*)"\)', (HEADERS / "mgi.h").read_text())
    lines = [
        f"| `{name}` | {value} | {text[0].upper()}{text[1:]}. |\n" for name, value, text in rows
    ]
    return "| Status | Value | Meaning |\n|---|---|---|\n" + "".join(lines)


def calls(header: str) -> str:
    text = (HEADERS / header).read_text()
    table = f"[`<mgi/{header}>`](../include/mgi/{header})\n\n| Call | Does |\n|---|---|\n"
    for found in re.finditer(COMMENT + FUNCTION, text, re.DOTALL):
        name = found[2]
        if header.endswith(".cuh"):
            name = ("Port::" if text[: found.start()].endswith(" ") else "mgi::") + name
        sentence = re.split(r"(?<=\.) ", paragraphs(found[1])[0])[0]
        table += f"| `{name}` | {as_markdown(sentence)} |\n"
    return table


def main() -> None:
    sections = {"Rules": rules(), "Statuses": statuses()}
    sections |= {topic: calls(header) for header, topic in TOPICS.items()}
    print(INTRODUCTION + "".join(f"\n## {key}\n\n{text}" for key, text in sections.items()), end="")


if __name__ == "__main__":
    main()
