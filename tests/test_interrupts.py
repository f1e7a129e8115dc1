"""A second signal ends a blocked command, and no worker outlives its parent."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import TESTS, has_checkpoint, spawn, summary, wait_for

SCRIPT_PREFIX = f"import sys; sys.path.append({str(TESTS / 'envs')!r}); import blocking\n"
BLOCKING = (
    f"env=gymnasium env.path={TESTS / 'envs' / 'blocking.py'}:make_environment algo=a2c "
    "algo.num_envs=4 algo.rollout_steps=4 total_iterations=400 checkpoint_seconds=0 "
    "eval_episodes=2 evaluations=1 report=false"
)


def start_script(source):
    Path("scripts").mkdir()
    Path("scripts/main.py").write_text(SCRIPT_PREFIX + source)
    command = [sys.executable, "scripts/main.py"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def get_blocked_process_ids():
    return [int(path.suffix[1:]) for path in Path().glob("blocked.*")]


def signal_twice(process, number):
    """Return the output of `process`, whose pipe closes once all of its workers have ended too."""
    try:
        wait_for(get_blocked_process_ids, process)
        process.send_signal(number)
        time.sleep(0.2)
        assert process.poll() is None
        process.send_signal(number)
        return process.communicate(timeout=20)[0]
    finally:
        process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_second_signal_ends_a_blocked_command(number):
    process = start_script(
        # A shell's background job inherits an ignored SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from pgrun.cli import main\n"
        "main._dispatch = lambda arguments: blocking.block_forever()\n"
        "main.run()\n"
    )
    assert "pgrun resume" in signal_twice(process, number) and process.returncode == 130


@pytest.mark.parametrize("holds_gil", [False, True])
def test_a_worker_runs_no_user_script_and_ends_with_its_killed_parent(holds_gil):
    Path("queue.py").write_text("print('imported from the working directory')")
    process = start_script(
        "from pgrun.core.processes import start_worker\n"
        "print('main script', flush=True)\n"
        "with start_worker('blocking') as worker:\n"
        f"    worker.send({holds_gil})\n"
        "    print('PYTHONSAFEPATH', worker.recv(), flush=True)\n"
        "    worker.recv()\n"
    )
    wait_for(get_blocked_process_ids, process)
    time.sleep(0.2)
    process.kill()
    # The worker shares the pipe, which therefore closes only when it has ended.
    assert process.communicate(timeout=20)[0] == "main script\nPYTHONSAFEPATH None\n"


@pytest.mark.long
@pytest.mark.parametrize(
    ("arguments", "directory"),
    [
        ("hydra.run.dir=run", "run"),
        ("env.seconds=0.001 hydra.run.dir=run", "run"),
        ("-m seed=0,1 hydra.sweep.dir=run", "run/0"),
    ],
    ids=["main process", "worker", "sweep"],
)
def test_a_run_that_was_stopped_in_a_blocked_step_resumes(cli, arguments, directory):
    process = spawn(f"{arguments} {BLOCKING}")
    wait_for(lambda: has_checkpoint(directory), process)
    Path("block").touch()
    output = signal_twice(process, signal.SIGINT)
    assert process.returncode == 130, output
    assert summary(directory)["status"] == "interrupted"
    Path("block").unlink()
    assert cli("resume run")[0] == 0 and summary(directory)["status"] == "completed"
