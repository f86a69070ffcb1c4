"""The project's own checks can fail."""

import json
import runpy
import subprocess
import sys

from support import ROOT


def test_the_layer_check_finds_an_include_that_points_up(tmp_path):
    (tmp_path / "src/base").mkdir(parents=True)
    (tmp_path / "src/base/low.c").write_text(
        '#include "base/low.h"\n#include "channel/cpu/port.h"\n'
    )
    command = [sys.executable, ROOT / "scripts/check_layers.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stdout.endswith("low.c:2: base may not include channel/cpu/port.h\n")


def test_the_layer_check_keeps_halos_out_of_the_messengers_insides(tmp_path):
    (tmp_path / "src/halo").mkdir(parents=True)
    (tmp_path / "src/halo/a.c").write_text(
        '#include "message/layer.h"\n#include "message/ring.h"\n'
    )
    command = [sys.executable, ROOT / "scripts/check_layers.py", tmp_path]
    faults = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert faults == [f"{tmp_path}/src/halo/a.c:2: halo may not include message/ring.h"]


def test_the_cycle_check_names_the_calls_of_a_cycle(tmp_path):
    entries = []
    (tmp_path / "mgi_objects.dir").mkdir()
    for name, callee in ["ab", "bc", "cb"]:
        code = f"void {callee}(void); void {name}(void) {{ {callee}(); }}"
        (tmp_path / f"{name}.c").write_text(code)
        command = f"cc -c {name}.c -o mgi_objects.dir/{name}.o"
        subprocess.run(command.split(), cwd=tmp_path, check=True)
        entries.append({"file": f"{name}.c", "command": command, "directory": str(tmp_path)})
    (tmp_path / "compile_commands.json").write_text(json.dumps(entries))
    command = [sys.executable, ROOT / "scripts/check_cycles.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert sorted(result.stdout.splitlines()) == ["b.c uses c of c.c", "c.c uses b of b.c"]


def faults_in(code):
    script = runpy.run_path(str(ROOT / "scripts/check_sass.py"))
    listing = "Function : f\n" + "".join(
        f" /*{16 * i:04x}*/ {text} ; /* 0x0 */\n /* 0x{stall << 41:016x} */\n"
        for i, (text, stall) in enumerate(code)
    )
    return script["faults"](list(script["parse"](listing)))


def test_the_machine_code_check_finds_a_copy_that_lost_its_cache_hint():
    code = [
        ("LDGSTS.E.BYPASS.128 [R5+0x200], desc[UR10][R2.64]", 1),
        ("LDGSTS.E.BYPASS.128 [R5+UR0+0x200], desc[UR1][R2.64]", 1),
    ]
    assert faults_in(code) == ["f+0x0010"]


def test_the_machine_code_check_finds_a_register_that_is_read_too_early():
    def faults(wait):
        return faults_in(
            [
                ("CS2R R32, SRZ", 1),
                ("@P0 IMAD.WIDE.U32 R32, R34, 0x40, R36", wait),
                ("ISETP.NE.U32.AND P0, PT, R32, RZ, PT", 1),
            ]
        )

    assert faults(4) == ["f+0x0000"]
    assert faults(6) == []
