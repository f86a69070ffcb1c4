"""bench/gpus.py, with scripts in place of the programs that need several GPUs."""

import json
import subprocess
import sys

import pytest
from support import ROOT

INFO = json.dumps({"cuda": {"usable": True}, "gpus": [{"name": "H100"}] * 3})
MGI = f"""
case $1 in
info) echo '{INFO}' ;;
run) echo "$3" >>"$0.processes" && shift 4 && exec "$@" ;;
bench) echo '{{"gb_per_s": 300}}' ;;
esac
"""
NCCL = r"printf 'rate\t16\t%s\tsends\n' $((${NCCL_BUFFSIZE:+50 +} 100))"


@pytest.fixture
def run(tmp_path):
    def run(**programs):
        for name, code in programs.items():
            (tmp_path / name).write_text(f"#!/bin/bash\n{code}\n")
            (tmp_path / name).chmod(0o755)
        command = [sys.executable, ROOT / "bench/gpus.py", "--bin", tmp_path, "--rounds", "1"]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    return run


def test_every_gpu_gets_a_process_and_nccl_its_best_setting(run, tmp_path):
    line = json.loads(run(mgi=MGI, exchange_nccl=NCCL).stdout)
    assert (line["case"], line["peer"], line["speedup"]) == ("gpu-16B-3-gpus", 150, 2)
    assert "16 MiB buffers" in line["peer_name"]
    assert set((tmp_path / "mgi.processes").read_text().split()) == {"3"}


def test_a_peer_that_fails_or_is_missing_fails_the_benchmark(run):
    assert "no NCCL" in run(mgi=MGI).stderr
    result = run(exchange_nccl="echo wrong rows >&2; exit 1")
    assert (result.returncode, result.stdout) == (1, "") and "wrong rows" in result.stderr
