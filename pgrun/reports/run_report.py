"""The report of one run."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from omegaconf import OmegaConf

from pgrun.envs.gymnasium_info import PREFIX, SUCCESS
from pgrun.kernels.choice import using
from pgrun.learning.metrics import GLOSSARY
from pgrun.reports.audit_figure import audit_figures
from pgrun.reports.page import write_page
from pgrun.reports.population_figures import PopulationFigures
from pgrun.reports.tables import declared, shown, summary_grid
from pgrun.reports.trials_figure import trials_figures
from pgrun.runs.build import settable
from pgrun.runs.run import Run
from pgrun.storage.config import CUSTOM, EXACT, environment_name, get, method_name
from pgrun.storage.folder import Summary
from pgrun.storage.metrics_log import DISCOUNTED_RETURN
from pgrun.studies.crowd import Crowd
from pgrun.studies.population import Population
from pgrun.tasks.figure import Figure, Panel, Series

_DIAGNOSTICS = ["kl", "clip_fraction", "entropy", "explained_variance"]
_ABOUT_DIAGNOSTICS = (
    "Diagnostics. A large KL or clip fraction calls for a lower algo.lr. Entropy that falls to its "
    "floor early means that exploring has stopped, and an explained variance near 0 that the "
    "critic predicts nothing."
)


def _curves(run: Run, names: list[str], log_y: bool = False) -> list[Panel]:
    metrics, panels = run.metrics, []
    axis, label = ("env_steps", "steps") if run.summary["env_steps"] else ("iteration", "iteration")
    for name in names:
        known = np.isfinite(metrics.get(name, np.array([])))
        if known.sum() > 1:
            series = Series(name, metrics[axis][known], metrics[name][known], colour=0)
            panels.append(Panel(label, name.replace("_", " "), [series], log_y=log_y))
    return panels


def _population_figures(run: Run, taken: list[str]) -> list[Figure]:
    task, config = run.task, run.config
    if task.has_images or ("_target_" in config.env and not task.moment_names):
        return []
    of = lambda actor: Population.of(Crowd.of(task, actor, config.population), config.seed)
    with using(config.kernels):
        exact = of(task.solve()) if task.solvable and config.algo.name != EXACT else None
        return PopulationFigures(of(run.actor), exact).all(taken)


def _defaults(run: Run) -> str:
    """The parameters of a user's model that no key sets."""
    names = [field.name for field in settable(type(run.task)) if field.name not in run.config.env]
    lines = [
        f"  {name}: {getattr(run.task, name)}\n"
        for name in names
        if "_target_" not in run.config.env
    ]
    return "".join(["# The model's other parameters\n", *lines]) if lines else ""


def _as_exact(figure: Figure) -> Figure:
    """An exact run is not learned, and needs no reference."""

    def redrawn(panel: Panel) -> Panel:
        kept = [
            s for s in panel.series if not (s.style == "reference" and s.label.startswith("exact"))
        ]
        series = [replace(s, label="exact") if s.label == "learned" else s for s in kept]
        return replace(panel, series=series or panel.series)

    return replace(figure, panels=list(map(redrawn, figure.panels)))


def learning_figures(run: Run) -> list[Figure]:
    """From metrics.csv alone: the curves, the diagnostics, and what the environment reported."""
    headline, names = run.summary.get("headline", {}), list(run.metrics)
    metric = headline.get("metric", "")
    errors = [name for name in names if name.endswith("_error") and not name.startswith(PREFIX)]
    progress = _curves(
        run, list(dict.fromkeys([metric, *errors])), headline.get("higher_is_better") is False
    )
    # Probes splice their episodes and perturb actions, and their critic's loss is a likelihood.
    probes = run.config.algo.get("probe", False)
    candidates = [
        DISCOUNTED_RETURN,
        *(["return_greedy"] if probes else ["episode_return", "reward"]),
    ]
    returns = [panel for panel in _curves(run, candidates)[:1] if panel.series[0].label != metric]
    losses = _curves(run, ["value_loss"], log_y=not probes) or _curves(run, ["policy_loss"])
    others = [name for name in names if name.startswith(PREFIX)]
    if run.config.algo.name == CUSTOM:
        others += [
            name for name in names if name not in (*GLOSSARY, *run.summary, *others, "iteration")
        ]
    figures = [
        Figure(
            "learning",
            "Learning curves.",
            [*progress, *_curves(run, [SUCCESS]), *returns, *losses][:4],
        ),
        Figure("diagnostics", _ABOUT_DIAGNOSTICS, _curves(run, [] if probes else _DIAGNOSTICS)),
        Figure(
            "logged",
            "What the environment's info and your method logged.",
            _curves(run, others)[:12],
        ),
    ]
    return [figure for figure in figures if figure.panels]


def title_of(run: Run) -> str:
    config = run.folder.config()
    title = f"{method_name(config)} on {environment_name(config)}, seed {config['seed']}"
    return f"{config['name']}: {title}" if config["name"] else title


def remarks_on(summary: Summary) -> list[str]:
    metric = get(summary, "headline.metric")
    score = f"{metric}: {shown(summary.get(metric), declared(summary, str(metric), 'percent'))}"
    verdicts = [summary[name] for name in ("divergence", "find", "audit") if name in summary]
    return [*verdicts, *[score] * (metric in summary), *summary.get("remarks", [])]


def _figures(run: Run) -> Iterator[Figure]:
    if "find" in run.summary:
        yield from trials_figures(run)
    if "audit" in run.summary:
        yield from audit_figures(run.folder, run.task)
    yield from learning_figures(run)
    yield from (own := [] if run.actor.has_memory else run.task.figures(run.history()))
    yield from _population_figures(run, [figure.name for figure in own])


def write_run_report(run: Run) -> None:
    config, figures = run.config, _figures(run)
    formats = {name: score._asdict() for name, score in run.task.score_formats.items()}
    summary = {"score_formats": formats} | run.summary
    if config.algo.name == EXACT:
        figures = (_as_exact(figure) for figure in figures if figure.name != "errors")
    write_page(
        run.path,
        title_of(run),
        remarks_on(summary),
        [summary_grid(summary)],
        figures,
        OmegaConf.to_yaml(config) + _defaults(run),
    )
