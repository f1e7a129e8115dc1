"""`pgrun eval`."""

import contextlib
from pathlib import Path

from pgrun.cli.commands import execute_once
from pgrun.cli.flags import check_output
from pgrun.cli.request import Request, hydra_parser
from pgrun.cli.single import print_scores
from pgrun.core.errors import BadInput, RunFailed
from pgrun.storage.config import get, put
from pgrun.storage.files import write_atomically, write_json
from pgrun.storage.folder import FORMAT_VERSION

_KEYS = ("seed", "eval_episodes", "population", "kernels")


def evaluate(arguments: list[str]) -> None:
    parser = hydra_parser()
    parser.add_argument("--best", action="store_true")
    parser.add_argument("--video", type=Path)
    parser.add_argument("--export", type=Path)
    parser.add_argument("--sampled", action="store_true")
    parser.add_argument("--grid", type=Path)
    parser.add_argument("--axis", action="append", default=[])
    request = Request.of(parser.parse_intermixed_args(arguments), from_saved=True)
    execute_once("eval", request, _score)


def _axis(text: str) -> tuple[str, list[float]]:
    name, _, values = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if ":" not in values:
            return name, [float(value) for value in values.split(",")]
        low, high, count = map(float, values.split(":"))
        if count.is_integer() and 2 <= count <= 10**6:
            return name, [low + (high - low) * i / (count - 1) for i in range(int(count))]
    raise BadInput(f"--axis {text} must be NAME=LOW:HIGH:COUNT, or a list such as NAME=1,2,5.")


def _score(request: Request) -> None:
    flags, saved = request.flags, request.composer.saved
    assert saved is not None
    job = request.composer.job(request.overrides)
    # Composing resets the keys that `find` set, so that `reproduce` can search for them again.
    for key in set(job.config["find"]["keys"]) - job.typed:
        put(job.config, key, get(saved.config(), key))
    for key in job.typed:
        if not (key.startswith("env.") or key in _KEYS):
            raise BadInput(f"{key} would have no effect: eval takes env keys, {', '.join(_KEYS)}.")
    for flag, path in (("--export", flags.export), ("--grid", flags.grid)):
        if path:
            check_output(flag, path)
    if flags.video:
        check_output("--video", flags.video, (".gif", ".mp4"))
    axes = dict(map(_axis, flags.axis))
    if axes and not flags.grid:
        raise BadInput("--axis would have no effect: it sets the points that --grid writes.")
    if flags.sampled and not (flags.export or flags.video):
        raise BadInput("--sampled would have no effect: it is for --export and --video.")

    from pgrun.runs.demonstrations import columns_csv, trajectories_csv
    from pgrun.runs.environments import build_task
    from pgrun.runs.evaluation import Evaluator
    from pgrun.runs.plan import Plan, refuse_idle_keys
    from pgrun.runs.run import Run
    from pgrun.runs.session import describe_non_finite_return
    from pgrun.runs.settings import run_settings
    from pgrun.runs.workers import spread_over
    from pgrun.xla.machine import usable_cores

    run, task, settings = Run(saved, flags.best), build_task(job), run_settings(job, job.config)
    run.config.kernels = settings.kernels
    refuse_idle_keys([Plan(job, job.config, settings, task)])
    if task.interface != run.task.interface:
        raise BadInput(
            "These overrides change the observations or actions, so the policy cannot act."
        )
    evaluator, episodes = Evaluator(task, settings.seed), settings.eval_episodes
    if flags.grid:
        write_atomically(flags.grid, columns_csv(run.playing(task).policy_grid(axes)))
    if flags.video:
        from pgrun.reports.video import write_video

        print(write_video(flags.video, evaluator, run.actor, greedy=not flags.sampled))
    with spread_over(task, usable_cores(), episodes, 2 * episodes * (task.time_limit or 1000)):
        scores = evaluator.final(run.actor, settings)
    if flags.export:
        played = evaluator.trajectories(run.actor, episodes, greedy=not flags.sampled)
        write_atomically(flags.export, trajectories_csv(task, played, episodes))
    directory = request.new_folder("hydra.run.dir", job.config, "-eval")
    if (status := run.summary["status"]) != "completed":
        scores["remarks"].append(f"This is the last saved policy of a run with status={status}.")
    origin = {"run": str(saved.path), "overrides": request.task_overrides, "best": flags.best}
    write_json(directory / "eval.json", {"format_version": FORMAT_VERSION} | origin | scores)
    print_scores(scores)
    for path in filter(None, (flags.export, flags.grid, flags.video)):
        print(f"Wrote {path}")
    print(f"Folder: {directory}")
    if failure := describe_non_finite_return(scores):
        raise RunFailed(failure["divergence"])
