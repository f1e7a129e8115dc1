"""Put each classic RL fault into a copy of the source, and see its test fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from common import new_folder, row

ROOT = Path(__file__).parents[2]
# The fault, the file, the right code, the wrong code, and the test that must notice.
FAULTS = [
    (
        "a time limit is death",
        "learning/actor_critic.py",
        "batch.terminated, self.gamma",
        "batch.ended, self.gamma",
        "bootstraps_through and a2c",
    ),
    (
        "a last-step ending is bootstrapped",
        "learning/rollout.py",
        "ended & terminated,",
        "ended & terminated & ~cut,",
        "last_allowed_step and custom",
    ),
    (
        "the bootstrap uses the reset state",
        "learning/critic.py",
        "batch.truncated | batch.cut",
        "batch.cut",
        "spans_two and custom",
    ),
    (
        "one cached start",
        "learning/rollout.py",
        "jax.random.fold_in(start_key, index)",
        "start_key",
        "each_reset and custom",
    ),
    (
        "flags off by one",
        "formulas/returns.py",
        "where(ended, 0.0, gamma * gae",
        "where(jnp.roll(ended, 1, 0), 0.0, gamma * gae",
        "gae_stops",
    ),
    (
        "the clipped action's log-probability",
        "learning/actor_critic.py",
        "log_prob(batch.draw)",
        "log_prob(batch.draw.clip(-1, 1))",
        "ratio_starts and custom",
    ),
    (
        "rescaled on one path only",
        "policies/actor.py",
        "return self.to_action(obs, self.distribution",
        "return (lambda _, x: x)(obs, self.distribution",
        "lopsided and custom",
    ),
    (
        "the normaliser is not saved",
        "runs/saved_policy.py",
        "return arrays.filled(template, saved, path)",
        "return arrays.filled(template, saved, path).replace(normalizer=None)",
        "new_process",
    ),
    (
        "an expert on the bound",
        "algorithms/bc.py",
        "jnp.clip(shown.action, low, high))",
        "shown.action) / (shown.action > low)",
        "exported_cloned",
    ),
    (
        "a minibatch of one",
        "learning/actor_critic.py",
        " and advantage.size > 1",
        "",
        "minibatch_of_one",
    ),
    (
        "a setting is ignored",
        "learning/actor_critic.py",
        "self.entropy_coef *",
        "0.01 *",
        "each_number and a2c",
    ),
    (
        "resume drops the optimiser",
        "storage/checkpoints.py",
        "saved, notes = arrays.load(path)",
        "saved, notes = arrays.load(path); saved = "
        "{k: v * ('.mu' not in k) for k, v in saved.items()}",
        "resuming_restores and jax",
    ),
    (
        "the budget is rounded up",
        "learning/budget.py",
        "spent.plus(last_cost).minus",
        "spent.minus",
        "never_overrun",
    ),
    (
        "a schedule ends below zero",
        "learning/algorithm.py",
        ": 1 - progress,",
        ": 1 - 1.2 * progress,",
        "never_overrun",
    ),
    (
        "neighbouring seeds share streams",
        "learning/loop.py",
        "key(seed, impl",
        "key(seed + index + (index := 0), impl",
        "no_two_seeds",
    ),
    (
        "the step counter overflows",
        "learning/budget.py",
        "return Count(high=self.high + low // _BASE,",
        "return Count(high=(self.high * _BASE + low) // _BASE,",
        "2_to_the_31",
    ),
    (
        "metrics pile up",
        "learning/loop.py",
        "ROWS_PER_CHUNK = 128",
        "ROWS_PER_CHUNK = 10**6",
        "memory_does_not_grow",
    ),
    (
        "evaluation favours short episodes",
        "runs/evaluation.py",
        "[:, :episodes]",
        "[:, :episodes]; plain = np.sort(plain)[: episodes * 3 // 4]",
        "favour_short",
    ),
    (
        "a rejected TRPO step is kept",
        "formulas/natural_gradient.py",
        "jnp.where(accepted, last, 0.0)",
        "last",
        "failed_line_search",
    ),
    (
        "(T, 1) against (T,)",
        "formulas/surrogates.py",
        "assert ratio.shape == advantage.shape",
        "pass",
        "cannot_broadcast",
    ),
    (
        "the winner was a lucky seed",
        "cli/search.py",
        "range(first, first + count)",
        "range(count)",
        "fresh_seeds and search",
    ),
]

if __name__ == "__main__":
    copy = new_folder()
    for part in ("pgrun", "tests", "conf", "docs"):
        shutil.copytree(ROOT / part, copy / ("pgrun/conf" if part == "conf" else part))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    for fault, name, right, wrong, test in FAULTS:
        path = copy / "pgrun" / name
        source = path.read_text()
        assert source.count(right) == 1, fault
        path.write_text(source.replace(right, wrong))
        command = [sys.executable, "-B", "-m", "pytest", "-qx", "-k", test]
        environment = os.environ | {"PYTHONPATH": str(copy), "PGRUN_CACHE": str(copy / "cache")}
        result = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
        cause = next((line for line in result.stdout.splitlines() if line.startswith("E ")), "")
        row(fault, "caught" if "1 failed" in result.stdout else "MISSED", cause[:80])
        path.write_text(source)
