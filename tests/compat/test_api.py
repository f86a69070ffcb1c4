"""The names, values and layouts that a release's headers and docs show are still there."""

import re
import subprocess
from pathlib import Path

from support import BINARY, ROOT, mgi

# These limits size no array, so raising them leaves earlier programs working.
MAY_RISE = ["MGI_MAX_COLUMNS", "MGI_MAX_AGGREGATES"]


def headers_of(folder):
    return sorted((folder / "include/mgi").glob("*.h"))


def facts_in(folder):
    """C expressions for every constant, and for the offset and size of every struct's fields."""
    text = "".join(path.read_text() for path in headers_of(folder))
    text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    facts = re.findall(r"^#define (MGI_\w+) +[-(\d].*[^\\]$", text, re.MULTILINE)
    facts += re.findall(r"^ *X\((MGI_\w+),", text, re.MULTILINE)
    for body in re.findall(r"enum \w* ?{(.*?)}", text, re.DOTALL):
        facts += re.findall(r"(?:^|,)\s*(MGI_\w+)\b(?!\()", body)
    for body, name in re.findall(r"^typedef struct \w+ {(.*?)^} (\w+);", text, re.DOTALL | re.M):
        body = re.sub(r"\[.*?\]", "", re.sub(r"\(\*(\w+)\)\(.*?\)", r"\1", body, flags=re.DOTALL))
        for field in re.findall(r"(\w+)[,;]", body):
            facts += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
        # Only a struct that states its size may grow.
        if "struct_size" not in body:
            facts.append(f"sizeof({name})")
    return [fact for fact in facts if not fact.startswith("MGI_VERSION")]


def evaluate(facts, folder, program):
    lines = [f'#include "{path}"' for path in [*headers_of(folder), "stdio.h"]]
    lines += ["int main(void) {", *(f'printf("%lld\\n", (long long)({f}));' for f in facts), "}"]
    command = ["cc", "-xc", "-", f"-I{folder}/include", "-o", program]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    return dict(zip(facts, map(int, subprocess.check_output([program]).split()), strict=True))


def test_constants_and_structs_keep_their_values_and_layouts(release, tmp_path):
    facts = facts_in(release)
    assert {"MGI_ERR_TIMEOUT", "offsetof(mgi_channel_options_t, slot_bytes)"} <= set(facts)
    new, old = evaluate(facts, ROOT, tmp_path / "new"), evaluate(facts, release, tmp_path / "old")
    assert all(new.pop(limit) >= old.pop(limit) for limit in MAY_RISE)
    assert new == old


def test_functions_keep_their_prototypes(release):
    """C allows a second declaration only if its types are the same."""
    text = "".join(path.read_text() for path in headers_of(release))
    declarations = re.findall(r"^MGI_API [^;]*;", text, re.MULTILINE)
    assert len(declarations) > 100
    source = [*(f'#include "{path}"' for path in headers_of(ROOT)), *declarations]
    command = ["cc", "-xc", "-", "-fsyntax-only", "-Werror", f"-I{ROOT}/include"]
    subprocess.run(command, input="\n".join(source), text=True, check=True)


def test_exports_keep_their_versions(release):
    versions = re.findall(r"(MGI_[\d.]+) {(.*?)}", (release / "src/exports.map").read_text(), re.S)
    wanted = {f"{name}@@{tag}" for tag, names in versions for name in re.findall(r"mgi_\w+", names)}
    library = Path(BINARY).parents[1] / "lib/libmgi.so.1"
    exported = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True).split()
    assert wanted and wanted - set(exported) == set()


def test_settings_keep_their_names(release):
    def settings(text):
        return set(re.findall(r"^\| `(MGI_\w+)` \|", text, re.MULTILINE))

    wanted = settings((release / "docs/settings.md").read_text())
    assert wanted and wanted - settings((ROOT / "docs/settings.md").read_text()) == set()


def test_the_command_keeps_its_options(release):
    commands = re.findall(r"^  (\w+)  ", mgi("--help").stdout, re.MULTILINE)
    helps = "".join(mgi(command, "--help").stdout for command in commands)
    page = (release / "docs/command.md").read_text()
    assert set(re.findall(r"^## `mgi (\w+)", page, re.MULTILINE)) - set(commands) == set()
    wanted = set(re.findall(r"`(--[a-z-]+)", page))
    assert wanted and wanted - set(re.findall(r"--[a-z-]+", helps)) == set()
