"""The learning results in docs/, on seeds that no preset was tuned on."""

import numpy as np
from common import new_folder, pgrun, row, run_named
from omegaconf import OmegaConf

from pgrun.cli.choices import choices

FRESH = "-m seed=range(800,805) report=false evaluations=1"
LEARNERS = ["finite_difference", "reinforce", "gpomdp", "off_policy", "a2c", "npg", "trpo", "ppo"]
CLASSIC = ["cartpole", "pendulum", "acrobot", "mountain_car", "mountain_car_continuous"]
ABLATIONS = {
    "the default": "",
    "no probes": "algo.probe=false",
    "no shared shocks either": "algo.group_size=1 policy.noise=0.2 policy.final_noise=0.05",
    "no strata": "algo.strata=1",
    "no scales for the critic": "algo.critic.aids=false",
    "Adam for Muon": "algo.optimizer=adam",
    "no wide starts": "algo.wide_starts=false",
    "hparams=textbook": "hparams=textbook",
}


def values(arguments, metric, seeds=FRESH):
    return np.array(
        [run.get(metric) for run in pgrun(f"{seeds} {arguments}", check=False)[1]], float
    )


def percent(errors):
    return f"{100 * np.median(errors):.3g}% (worst {100 * errors.max():.3g}%)"


def savings():
    """Median and worst of the default run's scores."""
    runs = pgrun(f"{FRESH} algo=ppo env=savings")[1]
    for metric in (
        "consumption_error",
        "consumption_error_p99",
        "welfare_loss",
        "forecast_error",
        "euler_error",
    ):
        row(metric, percent(np.array([run[metric] for run in runs])))
    gaps = [abs(run["constrained_share"] - run["constrained_share_exact"]) for run in runs]
    row("gap in constrained_share", percent(np.array(gaps)))


def comparators():
    """Consumption error of other methods' presets, and of PPO on the growth model."""
    for arguments in ("algo=pathwise", "algo=trpo", "algo=bc", "algo=ppo env=growth"):
        row(arguments, percent(values(arguments, "consumption_error")))


def equal_budget():
    """Consumption error of every method after 4M steps, on two seeds."""
    for algo in [*LEARNERS, "pathwise", "bc"]:
        row(algo, percent(values(f"algo={algo} total_steps=4e6 seed=800,801", "consumption_error")))


def ablation():
    """Consumption error after 4M steps with one change, on two seeds."""
    for name, change in ABLATIONS.items():
        row(name, percent(values(f"total_steps=4e6 seed=800,801 {change}", "consumption_error")))


def random_calibration(rng):
    beta, rho, spread = rng.uniform(0.9, 0.985), rng.uniform(0, 0.98), rng.uniform(0.1, 0.8)
    states, rate = rng.integers(2, 12), rng.uniform(0, min(1 / beta - 1, 0.06))
    lowest_income = np.exp(-spread * np.sqrt(states - 1) - spread**2 / 2)
    debt = rng.choice([0, rng.uniform(0, min(2, 0.8 * lowest_income / (rate + 0.02)))])
    keys = {
        "beta": beta,
        "crra": rng.uniform(1, 5),
        "income.rho": rho,
        "income.sigma": spread * np.sqrt(1 - rho**2),
        "income.states": states,
        "rate.mean": rate,
        "rate.sigma": rng.choice([0, rng.uniform(0.002, 0.015)]),
        "a_max": rng.uniform(10, 200),
        "a_min": 0 - debt,
    }
    return " ".join(f"env.{key}={value:.4g}" for key, value in keys.items())


def calibrations():
    """Consumption error on 12 random calibrations, with only env keys changed."""
    rng = np.random.default_rng(2027)
    drawn = [random_calibration(rng) for _ in range(12)]
    folder = new_folder()
    (folder / "experiment").mkdir()
    # As experiments, the calibrations make one sweep, which fills the cores.
    for index, keys in enumerate(drawn):
        config = OmegaConf.to_yaml(OmegaConf.from_dotlist(keys.split()))
        (folder / "experiment" / f"c{index}.yaml").write_text(f"# @package _global_\n{config}")
    names = ",".join(f"c{index}" for index in range(len(drawn)))
    errors = values(f"seed=800 experiment={names} --config-dir {folder}", "consumption_error")
    for keys, error in zip(drawn, errors, strict=True):
        row(keys, f"{error:.3%}")
    row("all", percent(errors))


def methods():
    """Medians: exact J on the corridor, the optimality gap on lqr, greedy return on cartpole."""
    metrics = {"corridor": "exact_return", "lqr": "optimality_gap", "cartpole": "return_greedy"}
    columns = [
        values(f"algo={','.join(LEARNERS)} env={env}", metric) for env, metric in metrics.items()
    ]
    for algo, *cells in zip(
        LEARNERS, *(np.median(c.reshape(5, -1), 0) for c in columns), strict=True
    ):
        row(algo, f"{cells[0]:.3f}", f"{cells[1]:.3%}", f"{cells[2]:.0f}")


def classic():
    """Median greedy return with the lowest and highest, for PPO, TRPO and A2C."""
    for env in CLASSIC:
        runs = f"algo=ppo,trpo,a2c env={env} eval_episodes=500"
        returns = values(runs, "return_greedy").reshape(5, -1).T
        estimates = np.quantile(returns, [0.5, 0, 1], axis=-1).T
        row(env, *("{:.1f} [{:.1f}, {:.1f}]".format(*estimate) for estimate in estimates))


def experiments():
    """Each packaged experiment in full. The tests run them too briefly to see a run go wrong."""
    for name in choices("experiment", ()):
        output = pgrun(f"experiment={name} report=false")[0].output
        print(name, *(line for line in output.splitlines() if "steps/s" not in line), sep="\n")


if __name__ == "__main__":
    on_savings = [savings, comparators, equal_budget, ablation, calibrations]
    run_named([*on_savings, methods, classic, experiments])
