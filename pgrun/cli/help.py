"""The commands: where each is written, and what --help says of it. It imports nothing slow."""

from typing import NamedTuple


class Command(NamedTuple):
    function: str
    """Within pgrun.cli."""
    purpose: str
    help: str


_HYDRA = """
  --cfg job          print every key of this run, and stop
  --config-dir DIR   add your own presets
  --hydra-help       Hydra's other flags, among them completion"""
_TRUST = """
  --trust            let another's run folder import the code that it names"""

COMMANDS = {
    "train": Command(
        "commands.train",
        "train, or with -m sweep and compare; the word may be left out",
        f"""pgrun [train] [-m] [KEY=VALUE ...]

Groups: algo, policy, env, hparams, experiment.
Common keys: seed, total_steps, name, tags, report, algo.lr, hydra.run.dir.

  -m                 run every combination of the listed values, and compare them{_HYDRA}

Examples:
  pgrun algo=ppo env=savings
  pgrun -m algo=ppo,trpo env=cartpole 'seed=range(8)'""",
    ),
    "solve": Command(
        "commands.solve",
        "the exact solution, as a run",
        f"""pgrun solve [-m] [KEY=VALUE ...]

  -m                 solve every combination of the listed values{_HYDRA}

Example:
  pgrun solve -m env=savings env.beta=0.94,0.96""",
    ),
    "find": Command(
        "find.find",
        "calibrate, or clear a market",
        f"""pgrun find [-m] 'env.KEY=interval(A,B)' ... --target NAME=VALUE ... [KEY=VALUE ...]

  --target NAME=VALUE  a number of the summary, and VALUE, VALUE+-ERROR or another's name
  --weight NAME=W    its weight, where there are more targets than keys
  -m                 search for every combination of the listed values{_HYDRA}

Example:
  pgrun find algo=exact env=savings 'env.beta=interval(0.9,0.99)' --target mean_assets=5.6""",
    ),
    "resume": Command(
        "commands.resume",
        "finish an interrupted run, sweep or search",
        f"""pgrun resume DIR
{_TRUST}

Example:
  pgrun resume outputs/my_sweep""",
    ),
    "extend": Command(
        "extend.extend",
        "go on from a finished run or sweep, in a new folder",
        f"""pgrun extend RUN total_steps=N [KEY=VALUE ...]

N is the new total, with the steps already taken. The critic, optimiser, noise and scales go on.
Numbers such as algo.lr may change too, and hydra.run.dir names the new folder.
{_TRUST}

Example:
  pgrun extend outputs/my_run total_steps=2e6""",
    ),
    "reproduce": Command(
        "reproduce.reproduce",
        "run a saved config again, and check the bits",
        f"""pgrun reproduce RUN [-m] [KEY=VALUE ...]

  -m                 run it with every combination of the listed values{_TRUST}

Examples:
  pgrun reproduce outputs/my_run
  pgrun reproduce outputs/my_run -m 'seed=range(5)'""",
    ),
    "runs": Command(
        "listing.list_runs",
        "list and filter runs",
        """pgrun runs [DIR ...] [FILTER ...]

DIR is outputs by default. A filter is KEY=VALUE, KEY!=VALUE, KEY<NUMBER or KEY>NUMBER, for any key
or any number of the summary. VALUE may hold * and ?, or list several with commas.

  --show KEY         add a column; may be repeated
  --sort KEY         order by a key or a score, lowest first
  --csv FILE         write every key and score of the listed runs

Example:
  pgrun runs algo=ppo tags=paper 'return_greedy>400' --show algo.lr""",
    ),
    "eval": Command(
        "evaluate.evaluate",
        "score a policy, export its episodes, or film it",
        f"""pgrun eval RUN [env.KEY=VALUE ...] [seed=N] [eval_episodes=N]

  --best             take the policy of the best evaluation, and not the last
  --video FILE       film an episode, as .gif or .mp4; needs the video extra
  --export FILE      write the episodes as CSV
  --sampled          film or export the stochastic policy, and not the noise-free one
  --grid FILE        write the policy on a grid as CSV
  --axis NAME=LOW:HIGH:COUNT   the grid's points along one entry, or NAME=1,2,5{_TRUST}

Example:
  pgrun eval outputs/my_run --best --video play.gif""",
    ),
    "audit": Command(
        "audit.audit",
        "how far from optimal, with no solution at hand",
        f"""pgrun audit RUN

  --steps N          the steps to spend; by default 0.6 of the training's{_TRUST}

Example:
  pgrun audit outputs/my_run --steps 1e8""",
    ),
    "compare": Command(
        "commands.compare",
        "tables, intervals and curves over runs and sweeps",
        """pgrun compare DIR ...

  --metric NAME      a number of the summary or a column of metrics.csv; may be repeated
  --reach [NAME=]X   the steps and seconds until a column of metrics.csv reaches X
  --out DIR          where the report, the CSV files and the LaTeX tables go

Example:
  pgrun compare outputs/ours outputs/theirs --reach episode_return=400 --out tables""",
    ),
    "gradients": Command(
        "gradients.gradients",
        "bias and variance of each estimator",
        f"""pgrun gradients [KEY=VALUE ...]

  --batches N        how many estimates are drawn{_HYDRA}

Example:
  pgrun gradients env=corridor""",
    ),
    "report": Command(
        "commands.report",
        "write a run's report",
        f"""pgrun report RUN
{_TRUST}

Example:
  pgrun report outputs/my_sweep/0""",
    ),
    "list": Command(
        "choices.list_choices",
        "algorithms, environments, presets and models",
        """pgrun list

  --config-dir DIR   with your own presets

Example:
  pgrun list""",
    ),
    "copy": Command(
        "gallery.copy",
        "a model of the gallery, to start your own from",
        """pgrun copy MODEL [FILE]

Example:
  pgrun copy household""",
    ),
}


def usage(name: str | None = None) -> str:
    if name:
        return f"pgrun {name}: {COMMANDS[name].purpose}\n\n{COMMANDS[name].help}"
    listed = "\n".join(f"  {name:<11}{command.purpose}" for name, command in COMMANDS.items())
    return (
        f"pgrun: policy-gradient experiments\n\n{COMMANDS['train'].help}\n\n"
        f"Commands, each with its own --help:\n{listed}\n\n"
        "Exit status: 0 done, 2 bad input, 1 any other failure, 130 interrupted."
    )
