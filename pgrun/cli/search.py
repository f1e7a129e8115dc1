"""A search by Optuna's TPE, and its winner again on fresh seeds.

Its state is the trials' directories and their recorded parameters. Each batch is drawn afresh from
the batches before it, so a resumed search makes the trials of an unbroken one.
"""

import dataclasses
import json
import math
import re
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

from pgrun.cli import sweep
from pgrun.cli.choices import GROUPS
from pgrun.cli.compose import Composer
from pgrun.cli.overrides import quoted
from pgrun.cli.request import Request
from pgrun.cli.search_space import Axis, probe_jobs, split
from pgrun.cli.sweep_task import checked_plans, finish_all
from pgrun.core.errors import BadInput, RunFailed, require_extra, suggestion
from pgrun.reports.tables import declared, shown
from pgrun.storage.config import Config, Job, get
from pgrun.storage.data_files import is_credential
from pgrun.storage.files import write_atomically, write_json
from pgrun.storage.folder import CONFIG, FORMAT_VERSION, INPUTS, RunFolder, read_json
from pgrun.storage.inputs import copy_inputs, copy_run
from pgrun.storage.own_marks import is_marked, mark_as_own
from pgrun.storage.ownership import locked
from pgrun.storage.recovery import replace_lost_summaries
from pgrun.storage.sources import digest

SEARCH = ".search/search.json"
_TRIAL_PARAMETERS = ".search/trials.jsonl"
_FIRST_FRESH_SEED = 1000
_MAX_FRESH_SEEDS = 1000
_ENOUGH_TO_PRUNE = 4


def _metric(folder: RunFolder) -> tuple[str, bool]:
    """Its name, and whether higher is better."""
    summary, search = folder.summary(), folder.config()["search"]
    metric, higher = search["metric"] or get(summary, "headline.metric"), search["higher_is_better"]
    if metric not in summary:
        raise BadInput(
            f"search.metric={metric} is not in the summary. {suggestion(metric, summary)}"
        )
    return metric, bool(declared(summary, metric, "higher_is_better") if higher is None else higher)


def _loss(folder: RunFolder) -> float:
    """What the search minimises. A run that failed or was pruned is the worst possible."""
    if (summary := folder.summary())["status"] != "completed":
        return math.inf
    metric, higher = _metric(folder)
    return math.inf if summary[metric] is None else -summary[metric] if higher else summary[metric]


@dataclasses.dataclass(frozen=True)
class Search:
    directory: Path
    overrides: list[str]
    inputs: Config
    """Keys that point at copies, so that every trial reads the files that the first one did."""
    config_dirs: list[str]
    """Copies of the user's config directories, relative to the search's own files."""
    saved: str | None
    """A copy of the run that `reproduce` named, likewise."""
    trials: int
    batch: int
    seed: int
    variable_overrides: list[str] | None = None

    @property
    def _home(self) -> Path:
        return (self.directory / SEARCH).parent

    @property
    def _settings(self) -> dict[str, Any]:
        omitted = ["directory", *["variable_overrides"] * (not self.variable_overrides)]
        return {name: value for name, value in vars(self).items() if name not in omitted}

    @property
    def identity(self) -> str:
        """Its overrides count as typed, so only their author may have them run without --trust."""
        copies = sorted(filter(Path.is_file, (self._home / INPUTS).rglob("*")))
        files = {Path(): b""} | {path.relative_to(self._home): path.read_bytes() for path in copies}
        return json.dumps(self._settings) + digest(files)

    def save(self) -> None:
        write_json(self.directory / SEARCH, {"format_version": FORMAT_VERSION} | self._settings)
        mark_as_own(self.identity)

    def folder_of(self, number: int) -> RunFolder:
        return RunFolder(self.directory / str(number), trust=True)

    def _draw(
        self, axes: list[Axis], told: list[Any], first: int, count: int
    ) -> list[dict[str, Any]]:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = (self.seed * 1_000_003 + first) % 2**32
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        )
        study.add_trials(told)
        space = {axis.key: axis.distribution() for axis in axes}
        return [study.ask(space).params for _ in range(count)]

    def _get_parameters(
        self, axes: list[Axis], told: list[Any], first: int, count: int
    ) -> list[dict[str, Any]]:
        """Return the parameters of `count` trials from number `first`, recording any new ones."""
        import optuna

        path = self.directory / _TRIAL_PARAMETERS
        lines = path.read_text().splitlines() if path.exists() else []
        if len(lines) < first + count:
            drawn = self._draw(axes, told, first, count)
            for number, values in enumerate(drawn, first):
                # Release 0.2.0 kept no record, and another Optuna draws other values.
                if (trial := self.folder_of(number)).file(CONFIG).exists():
                    values |= {x.key: x.recover_value(trial.config(), values[x.key]) for x in axes}
            lines[first:] = map(json.dumps, drawn)
            write_atomically(path, "".join(f"{line}\n" for line in lines).encode())
        space = {axis.key: axis.distribution() for axis in axes}
        try:
            # Optuna checks that they lie in the space, so an edited record can add no override.
            return [
                optuna.trial.create_trial(params=values, distributions=space, value=0).params
                for values in map(json.loads, lines[first : first + count])
            ]
        except (ValueError, TypeError, AttributeError) as error:
            raise BadInput(f"{path} is damaged: {error}") from error

    def _format_input(self, value: object) -> str:
        """Return a value of `inputs` as an override's text, with the copies' full paths."""
        if isinstance(value, list):
            return f"[{','.join(map(self._format_input, value))}]"
        if isinstance(value, dict):
            return "{" + ",".join(f"{k}:{self._format_input(v)}" for k, v in value.items()) + "}"
        if isinstance(value, str):
            return quoted(f"{self._home}/{value}" if value.startswith(f"{INPUTS}/") else value)
        return json.dumps(value)

    def run(self, launch: sweep.Launch) -> None:
        import optuna

        fixed, axes = split(self.overrides)
        fixed += [f"{key}={self._format_input(value)}" for key, value in self.inputs.items()]
        saved = RunFolder.open(self._home / self.saved, trust=True) if self.saved else None
        config_dirs = tuple(str((self._home / path).resolve()) for path in self.config_dirs)
        composer = Composer(config_dirs, saved, True, tuple(self.variable_overrides or ()))
        trial_overrides: list[list[str]] = []
        space = {axis.key: axis.distribution() for axis in axes}
        told: list[Any] = []
        curves: list[list[float]] = []
        for first in range(0, self.trials, self.batch):
            drawn = self._get_parameters(axes, told, first, min(self.batch, self.trials - first))
            jobs = [[axis.typed(values[axis.key]) for axis in axes] for values in drawn]
            cutoffs = [f"search.cutoffs={json.dumps(_cutoffs(curves))}"] if curves else []
            folders = [self.folder_of(first + index) for index in range(len(jobs))]
            for folder, job in zip(folders, jobs, strict=True):
                if not folder.file(CONFIG).exists():
                    checked_plans(composer, [fixed + job + cutoffs])[0].save(folder.path)
            trial_overrides += [fixed + job for job in jobs]
            launch(trial_overrides[first:], first)
            for folder, values, job in zip(folders, drawn, jobs, strict=True):
                told.append(
                    optuna.trial.create_trial(
                        params=values, distributions=space, value=_loss(folder)
                    )
                )
                summary = folder.summary()
                if folder.config()["search"]["prune"]:
                    curves.append(
                        [score for _, score in folder.curve(str(get(summary, "headline.metric")))]
                    )
                result = summary["status"]
                if result == "completed":
                    metric = _metric(folder)[0]
                    result = (
                        f"{metric} {shown(summary[metric], declared(summary, metric, 'percent'))}"
                    )
                print(f"Trial {folder.path.name}: {' '.join(job)}: {result}", file=sys.stderr)
        sweep.report_sweep(self.directory)
        self._rerun_winner(axes, trial_overrides, launch)

    def _rerun_winner(
        self, axes: list[Axis], trial_overrides: list[list[str]], launch: sweep.Launch
    ) -> None:
        """The best trial's own score is biased upward: it was chosen for it."""
        trials = list(map(self.folder_of, range(self.trials)))
        best = min(trials, key=_loss)
        if _loss(best) == math.inf:
            raise RunFailed("No trial completed with a finite score.")
        config = best.config()
        first = max(_FIRST_FRESH_SEED, *(trial.config()["seed"] + 1 for trial in trials))
        jobs = [[f"seed={first + index}"] for index in range(config["search"]["fresh_seeds"])]
        plans = checked_plans(Composer(saved=best, trust=True), jobs)
        folders = sweep.save_plans(self.directory / sweep.WINNER, plans)
        launch(
            [
                [
                    *trial_overrides[trials.index(best)],
                    *job,
                    f"hydra.sweep.subdir={sweep.WINNER}/{i}",
                ]
                for i, job in enumerate(jobs)
            ],
            self.trials,
        )
        values = {key: get(config, key) for key in (axis.key.lstrip("+") for axis in axes)}
        chosen = " ".join(
            f"{k}={v['name'] if isinstance(v, dict) else v}" for k, v in values.items()
        )
        print(f"\nThe winner is {best.path}: {chosen}\nOn {len(jobs)} fresh seeds:")
        sweep.show_comparison(self.directory / sweep.WINNER, folders)
        if failed := [run for run in folders if run.summary()["status"] != "completed"]:
            summary = failed[0].summary()
            raise sweep.SomeRunsFailed(
                self.directory,
                f"The winner did not complete on {len(failed)} of {len(folders)} fresh seeds. The "
                f"first is {failed[0].path}: {summary.get('divergence', summary['status'])}",
            )


def _cutoffs(curves: list[list[float]]) -> list[float | None]:
    """The median at each evaluation. The untrained policy and the first after it are spared."""
    scores = [
        [curve[i] for curve in curves if i < len(curve)] for i in range(max(map(len, curves)))
    ]
    medians = [
        statistics.median(x) if i > 1 and len(x) >= _ENOUGH_TO_PRUNE else math.nan
        for i, x in enumerate(scores)
    ]
    return [median if abs(median) < 1e38 else None for median in medians]


def _list_subdirectories(trial_count: int) -> list[str]:
    """Return each job's directory by its number: the trials, and then the winner's seeds."""
    winners = (f"{sweep.WINNER}/{index}" for index in range(_MAX_FRESH_SEEDS))
    return [*map(str, range(trial_count)), *winners]


def _copy_fixed_inputs(job: Job, axes: list[Axis], home: Path) -> Config:
    """Copy the inputs of `job` to `home`, and return the keys that all trials take from there."""
    swept_keys = {axis.key.lstrip("+") for axis in axes}
    is_under = lambda key, keys: any(f"{key}.".startswith(f"{name}.") for name in keys)
    # A key that was not typed may come from a swept group, or from the saved run's own copies.
    only_typed = job.origin is not None or bool(swept_keys.intersection(GROUPS))
    return {
        key: value
        for key, value in copy_inputs(job, home).items()
        if not is_under(key, {"provenance", *swept_keys})
        and (is_under(key, job.typed) or not only_typed)
    }


def _copy_configs(source: Path, home: Path, index: int) -> str:
    """Copy the config files under `source` to `home`, and return their path relative to it."""
    target = Path(INPUTS, "config_dirs", str(index))
    (home / target).mkdir(parents=True, exist_ok=True)
    for path in list(source.rglob("*.yaml")):
        relative_path = path.relative_to(source)
        is_private = any(x.startswith(".") or is_credential(x) for x in relative_path.parts)
        if not (is_private or path.name == CONFIG):
            (home / target / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, home / target / relative_path)
    return target.as_posix()


def _copy_saved_run(source: RunFolder, home: Path) -> str:
    """Copy the config and inputs of `source` to `home`, and return their path relative to it."""
    target = Path(INPUTS, "saved")
    (home / target).mkdir(parents=True, exist_ok=True)
    copy_run(source, home / target, False)
    RunFolder(home / target).write_config(source.config())
    return target.as_posix()


def run_search(request: Request) -> Path:
    require_extra("A search", "optuna", "optuna")
    composer, overrides = request.composer, sweep.swept_overrides(request)
    fixed, axes = split(overrides)
    plans = checked_plans(composer, probe_jobs(fixed, axes))
    settings, task = plans[0].settings.search, plans[0].task
    directed = None, task.headline.metric, "success_rate", *task.score_formats
    if settings.metric not in directed and settings.higher_is_better is None:
        raise BadInput(
            f"search.metric={settings.metric} needs search.higher_is_better=true or false."
        )
    if settings.prune and plans[0].settings.evaluations < 3:
        raise BadInput("search.prune would have no effect: it needs evaluations of at least 3.")
    trials, batch, seed = (
        request.setting(f"hydra.sweeper.{key}") for key in ("n_trials", "n_jobs", "sampler.seed")
    )
    if type(seed) is not int:
        raise BadInput(
            f"hydra.sweeper.sampler.seed={seed} is not valid: it must be a whole number."
        )

    directory = sweep.claim_directory(request, plans, searching=True)
    with locked(directory):
        home = (directory / SEARCH).parent
        search = Search(
            directory,
            overrides,
            _copy_fixed_inputs(plans[0].job, axes, home),
            [
                _copy_configs(Path(path), home, index)
                for index, path in enumerate(composer.config_dirs)
            ],
            _copy_saved_run(composer.saved, home) if composer.saved else None,
            trials,
            batch,
            seed,
            [
                x
                for x in composer.variable_overrides
                if not any(map(is_credential, re.findall(r"\w+", x)))
            ],
        )
        search.save()
        search.run(sweep.launcher(request, directory, _list_subdirectories(trials)))
    return directory


def resume_search(directory: Path, trust: bool) -> None:
    require_extra("A search", "optuna", "optuna")
    settings = read_json(RunFolder(directory, trust).file(SEARCH))
    del settings["format_version"]
    search = Search(directory, **settings)
    if not (trust or is_marked(search.identity)):
        raise BadInput(
            f"{directory} is another's search, whose further trials can run code or read files. "
            "If you trust the folder, pass --trust."
        )
    with locked(directory):
        replace_lost_summaries(RunFolder(directory, trust=True))
        subdirectories = _list_subdirectories(search.trials)

        def launch_here(jobs: list[list[str]], first: int) -> None:
            names = subdirectories[first : first + len(jobs)]
            finish_all(directory, [RunFolder(directory / name, trust=True) for name in names])

        search.run(launch_here)
