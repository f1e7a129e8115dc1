"""The audit's findings as numbers for the summary, a sentence, and a table of states."""

from typing import NamedTuple

import numpy as np

from pgrun.audit.auditor import Findings
from pgrun.audit.search import Best
from pgrun.envs.environment import Environment
from pgrun.storage.files import csv_bytes
from pgrun.storage.folder import Summary
from pgrun.tasks.task import RELATIVE_ERROR

TABLE = "audit.csv"
ACCURATE, POOR = 0.01, 0.02
_STUCK_SHARE = 0.03
_Z = 1.96


class _Error(NamedTuple):
    value: float
    low: float
    high: float


def _size(share: np.ndarray, chosen: np.ndarray, best: Best) -> float:
    """The RMS of the chosen values, or of the best ones if the policy always chooses 0."""
    return float(np.sqrt(share @ chosen**2 or share @ best.step**2)) or 1.0


def _mean_and_error(share: np.ndarray, values: np.ndarray) -> tuple[float, float]:
    mean = share @ values
    return mean, float(np.linalg.norm(share * (values - mean)))


def _distance(share: np.ndarray, chosen: np.ndarray, best: Best) -> _Error:
    mean, error = _mean_and_error(share, best.square / _size(share, chosen, best) ** 2)
    # Noise can make the mean negative. Half its standard error is then a better guess than 0.
    squared = max(mean, error / 2), max(mean - _Z * error, 0), max(mean, 0) + _Z * error
    return _Error(*np.sqrt(squared).tolist())


def _beaten(share: np.ndarray, chosen: np.ndarray, best: Best) -> _Error:
    """With Wilson's interval."""
    beaten, more = share @ best.step, _Z**2 * share @ share
    doubt = np.sqrt(more * beaten * (1 - beaten) + more**2 / 4)
    return _Error(beaten, *((beaten + more / 2 + side * doubt) / (1 + more) for side in (-1, 1)))


def _percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"


def _advice(error: _Error, stuck: float, accurate: bool) -> str:
    if stuck > _STUCK_SHARE:
        return (
            f"It looks like a local optimum: at {_percent(stuck)} of visits a distant action is "
            "better, and nearby ones are not. Try other seeds, or a larger policy.noise."
        )
    if error.low > ACCURATE and error.value > POOR:
        return "That is poor. Try more total_steps, other seeds, or algo=ppo if this was not it."
    if accurate:
        return "That is accurate."
    if error.high > 3 * error.low:
        return "The audit is unsure. For a closer look, run pgrun audit with more --steps."
    return "That is close. More total_steps should bring it closer."


def verdict(env: Environment, findings: Findings, summary: Summary) -> Summary:
    """The keys to add to `summary`."""
    amounts = env.action_names[: env.action_space.amounts]
    errors = {
        name: (_distance if name in amounts else _beaten)(findings.share, chosen, best)
        for name, chosen, best in zip(
            env.action_names, findings.chosen.T, findings.best, strict=True
        )
    }
    name = max(errors, key=errors.__getitem__)
    error = errors[name]._replace(high=max(other.high for other in errors.values()))
    gains = findings.weight * sum(best.gain for best in findings.best)
    gain, gain_error = _mean_and_error(findings.share, gains)
    gain, stuck = max(gain, 0.0), max(findings.share @ best.stuck for best in findings.best)

    shares = {f"audit_error{end}": x for end, x in zip(("", "_low", "_high"), error, strict=True)}
    shares |= {f"audit_error_{n}": other.value for n, other in errors.items() if len(errors) > 1}
    value, low, high = map(_percent, error)
    found = f"The policy is probably {value} from optimal"
    if name not in amounts:
        found = f"Another choice is better at {value} of the policy's visits"
    found += f" in {name}, its worst entry" if len(errors) > 1 else ""
    found += f" (95%: {low} to {high}), which costs about {gain:.2g} in discounted return"
    if worth := summary.get("return_greedy_discounted"):
        found += f", where it earns {worth:.5g}"
    # Choices that nearly tie are often wrong and cost nothing, so theirs is a looser bound.
    accurate = all(e.high < (ACCURATE if n in amounts else POOR) for n, e in errors.items())
    return shares | {
        "audit_gain": gain,
        "audit_gain_se": gain_error,
        "audit_steps": findings.steps,
        "audit_accurate": bool(accurate and stuck <= _STUCK_SHARE),
        "audit": f"{found}. {_advice(error, stuck, accurate)}",
        "score_formats": summary.get("score_formats", {})
        | dict.fromkeys(shares, RELATIVE_ERROR._asdict()),
    }


def table(env: Environment, findings: Findings) -> bytes:
    """A row for each state. `off` is (best − chosen)/RMS(chosen), or 1 if a choice is beaten."""
    columns = dict(zip(env.observation_names, findings.obs.T, strict=True))
    for name, chosen, best in zip(env.action_names, findings.chosen.T, findings.best, strict=True):
        size = (
            _size(findings.share, chosen, best)
            if name in env.action_names[: env.action_space.amounts]
            else 1
        )
        columns |= {f"chosen_{name}": chosen, f"off_{name}": best.step / size}
    return csv_bytes([list(columns), *np.column_stack(list(columns.values())).tolist()])
