"""`pgrun gradients`."""

import contextlib

from pgrun.cli.commands import execute_once
from pgrun.cli.request import Request, hydra_parser
from pgrun.core.errors import BadInput
from pgrun.tasks import WITH_EXACT_GRADIENT

_SHARED_KEYS = ("algo.num_envs", "algo.horizon")
_COMMON = ["hparams=textbook", "algo.num_envs=8"]
_LINEAR = ["policy=linear", "policy.bias=false"]
_FIXED_POLICY = ["algo.optimizer=adam", "algo.schedule=linear", "algo.lr=0"]
_FITTED_CRITIC = ["algo.baseline=critic", "algo.critic.lr=0.01", "total_iterations=300"]
_METHODS = {
    "reinforce": [*_FIXED_POLICY, *_FITTED_CRITIC],
    "gpomdp": [],
    "off_policy": ["algo.temperature=1.05"],
    "finite_difference": ["algo.lr=1"],
    "pathwise": ["algo.lr=1", "algo.optimizer=sgd"],
}
_OPTIONAL = ("finite_difference", "pathwise")
_TAIL = 1e-6


def gradients(arguments: list[str]) -> None:
    parser = hydra_parser()
    parser.add_argument("--batches", type=int, default=4096)
    request = Request.of(parser.parse_intermixed_args(arguments))
    request.overrides.insert(0, f"env={WITH_EXACT_GRADIENT[0]}")
    execute_once("gradients", request, _measure)


def _measure(request: Request) -> None:
    if not 128 <= request.flags.batches <= 10**6:
        raise BadInput("--batches must be between 128 and 1,000,000.")
    for key in (text.lstrip("+").split("=")[0] for text in request.task_overrides):
        if key.startswith(("algo", "hparams", "experiment", "total_")) and key not in _SHARED_KEYS:
            raise BadInput(
                f"{key} would have no effect: gradients sets each method itself, "
                f"but for {', '.join(_SHARED_KEYS)}."
            )
    request.overrides = [*_COMMON, *request.overrides]
    base = request.composer.job(["algo=reinforce", *request.overrides])

    from pgrun.formulas.returns import effective_horizon
    from pgrun.reports.gradient_report import write_gradient_report
    from pgrun.runs.plan import make_plan
    from pgrun.studies.gradients import measure_estimators

    plan = make_plan(base)
    defaults = ["policy.final_noise=${policy.noise}", *([] if plan.settings.init else _LINEAR)]
    if plan.task.time_limit is None:
        # The usual tail of 1e-3 would show up as bias.
        defaults.append(f"algo.horizon={effective_horizon(plan.task.discount, _TAIL)}")
    programs = {}
    for name, settings in _METHODS.items():
        with contextlib.suppress(*[BadInput] * (name in _OPTIONAL)):
            job = request.composer.job([f"algo={name}", *settings, *defaults, *request.overrides])
            programs[name] = make_plan(job).program

    findings = measure_estimators(plan.task, programs, request.flags.batches)
    directory = request.new_folder("hydra.run.dir", plan.config, "-gradients")
    env = plan.config["env"]["name"]
    grid = write_gradient_report(directory, env, findings, plan.settings.report)
    print(f"{grid.text()}\nFolder: {directory}")
