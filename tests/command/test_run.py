"""`mgi run` stops all that its ranks have started, and leaves them their terminal."""

import os
import pty
import select
import signal
import subprocess
from contextlib import suppress

import pytest
from support import BINARY, environment, skip_under_qemu

PROGRAM = "sh -c 'echo $$; exec sleep 60'"
NO_ORPHANS = "no process can adopt orphans (PR_SET_CHILD_SUBREAPER)"
WRAPPERS = {
    "none": f"exec {PROGRAM}",
    "script": f"{PROGRAM}; true",
    "session": f"setsid -w {PROGRAM}; true",
}


@pytest.fixture
def launch():
    """Gives `mgi run`, and a descriptor for each rank's program that shows when it has ended."""
    launchers, programs = [], []

    def launch(script, count=2, prefix=()):
        launcher = subprocess.Popen(
            [*prefix, BINARY, "run", "-n", "2", "--", "sh", "-c", script],
            env=environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=heed_signals,
        )
        launchers.append(launcher)
        programs.extend(os.pidfd_open(int(launcher.stdout.readline())) for _ in range(count))
        return launcher, programs

    yield launch
    for program in programs:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(program, signal.SIGKILL)
        os.close(program)
    for launcher in launchers:
        launcher.kill()
        launcher.wait()


def heed_signals():
    """The tests may have been started with these ignored."""
    for number in [signal.SIGINT, signal.SIGHUP]:
        signal.signal(number, signal.SIG_DFL)


def have_ended(programs, seconds=0):
    return all(select.select([program], [], [], seconds)[0] for program in programs)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP"])
def test_a_signal_ends_every_rank_before_run_returns(launch, wrapper, name):
    launcher, programs = launch(WRAPPERS[wrapper])
    launcher.send_signal(signal.Signals[name])
    assert launcher.wait(30) == 1 and have_ended(programs)


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with its group"])
def test_no_rank_outlives_a_run_that_is_killed(launch, wrapper, kill):
    if wrapper == "session" and kill is os.killpg:
        skip_under_qemu(NO_ORPHANS)
    launcher, programs = launch(WRAPPERS[wrapper])
    kill(launcher.pid, signal.SIGKILL)
    assert have_ended(programs, 10)


def test_no_program_starts_before_its_supervisor_has_left_the_group():
    """Until then, a kill of the group would take the supervisor too."""
    sessions = "read -r _ _ _ _ _ own _ </proc/$$/stat; read -r _ _ _ _ _ its _ </proc/$PPID/stat"
    script = f'{sessions}; [ "$own" != "$its" ]'
    subprocess.check_call(
        [BINARY, "run", "-n", "64", "--", "sh", "-c", script], env=environment(), timeout=60
    )


def test_a_program_that_ignores_the_signal_is_killed(launch):
    skip_under_qemu(NO_ORPHANS)
    launcher, programs = launch(f"(trap '' TERM; {PROGRAM}); true")
    launcher.terminate()
    assert launcher.wait(30) == 1 and have_ended(programs)


def test_a_failed_rank_ends_what_it_left_and_the_others(launch):
    skip_under_qemu(NO_ORPHANS)
    script = f"{PROGRAM} & [ $MGI_RANK = 0 ] && read -r _ && exit 7; wait"
    launcher, programs = launch(script)
    launcher.stdin.write(b"now\n")
    launcher.stdin.close()
    assert launcher.wait(30) == 1 and have_ended(programs)


def test_under_nohup_a_hang_up_ends_nothing(launch):
    launcher, _ = launch("[ $MGI_RANK = 1 ] || { echo $$; read -r _; }", 1, ["nohup"])
    launcher.send_signal(signal.SIGHUP)
    with pytest.raises(subprocess.TimeoutExpired):
        launcher.wait(0.3)
    launcher.communicate(b"now\n", timeout=30)
    assert launcher.returncode == 0


def test_a_stopped_process_of_the_callers_group_is_left_alone():
    """A service or a batch script has no shell that holds its process group."""
    script = """
        sleep 60 & kill -STOP $!
        until grep -q stopped /proc/$!/status; do sleep 0.01; done
        "$0" run -n 2 -- sleep 0.2 && grep State /proc/$!/status; kill -KILL $!
    """
    options = {"env": environment(), "start_new_session": True, "preexec_fn": heed_signals}
    assert b"stopped" in subprocess.check_output(
        ["sh", "-c", script, BINARY], timeout=60, **options
    )


def test_at_a_terminal_rank_0_reads_and_ctrl_c_ends_all():
    script = '[ $MGI_RANK = 1 ] || { read -r word; echo "got $word"; }; sleep 60; true'
    master, terminal = pty.openpty()
    launcher = subprocess.Popen(
        ["setsid", "--ctty", BINARY, "run", "-n", "2", "--", "sh", "-c", script],
        env=environment(),
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=heed_signals,
    )
    try:
        os.write(master, b"this\n")
        assert select.select([launcher.stdout], [], [], 30)[0]
        assert launcher.stdout.readline() == b"got this\n"
        os.write(master, b"\x03")
        assert launcher.communicate(timeout=30) == (b"", b"") and launcher.returncode == 1
    finally:
        launcher.kill()
        os.close(master)
        os.close(terminal)
