"""Each estimator's bias, variance and direction, against the exact gradient."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from pgrun.core.errors import BadInput
from pgrun.learning.algorithm import Learner
from pgrun.learning.loop import Program, Stream, iterate, start, stream_key
from pgrun.policies.policy import Policy
from pgrun.studies.estimators import Survey
from pgrun.tasks import WITH_EXACT_GRADIENT
from pgrun.tasks.task import Task
from pgrun.xla.devices import call

_AVERAGED = (1, 4, 16, 64)
_BLOCK = 64


class Finding(NamedTuple):
    """All but the cosine are relative to the exact gradient's length."""

    estimator: str
    episodes: int
    bias: float
    """Along the exact gradient: −1 is an estimate of zero."""
    bias_se: float
    bias_norm: float
    variance: float
    cosine: float


def _with_fitted_critic(program: Program, iterations: Array) -> Learner:
    """The program's learning rate is 0, so only the critic moves."""
    fresh = start(program)
    step = lambda _, state: iterate(program, state)[0]
    learner: Learner = jax.lax.fori_loop(0, iterations, step, fresh).learner
    return learner.replace(policy=fresh.learner.policy)


def _exact_gradient(task: Task, policy: Policy) -> Array:
    if task.exact_return(policy) is None:
        raise BadInput(
            "There is no exact gradient to compare with. It needs a task that defines exact_return "
            f"for this policy, as env={' and env='.join(WITH_EXACT_GRADIENT)} do for a linear one."
        )
    gradient = jax.grad(lambda params: task.exact_return(policy.replace(params=params)))
    return ravel_pytree(gradient(policy.params))[0]


def _sample(survey: Survey, seed: Array, first: Array) -> dict[str, Array]:
    estimates = lambda index: survey.estimates(stream_key(seed, Stream.EVALUATE, index))
    return dict(jax.lax.map(estimates, first + jnp.arange(_BLOCK)))


def _findings(label: str, samples: np.ndarray, exact: np.ndarray, episodes: int) -> list[Finding]:
    scale = np.linalg.norm(exact)
    samples, direction = samples.astype(float) / scale, exact / scale
    along = samples @ direction
    bias = along.mean() - 1, along.std(ddof=1) / np.sqrt(len(along))
    bias_norm = float(np.linalg.norm(samples.mean(0) - direction))
    findings = []
    for batches in _AVERAGED:
        means = samples.reshape(-1, batches, len(exact)).mean(1)
        cosines = means @ direction / np.maximum(np.linalg.norm(means, axis=1), 1e-30)
        spread, cosine = means.var(0, ddof=1).sum(), cosines.mean()
        findings.append(Finding(label, batches * episodes, *bias, bias_norm, spread, cosine))
    return findings


def measure_estimators(task: Task, programs: dict[str, Any], batches: int) -> list[Finding]:
    """`programs` has one for each method, by its name; reinforce's budget goes to its critic."""
    program = programs["reinforce"]
    exact = np.asarray(call(_exact_gradient, task, call(start, program).learner.policy), float)
    if not (np.isfinite(exact).all() and exact.any()):
        raise BadInput("The exact gradient is zero or infinite at this policy. Choose another.")
    methods = {name: other.algorithm for name, other in programs.items()}
    # A step far smaller than the weights would be lost when it is added to them.
    lr = float(1 / np.linalg.norm(exact))
    survey = Survey(
        env=task,
        learner=call(_with_fitted_critic, program, int(program.budget.total)),
        reinforce=methods.pop("reinforce"),
        gpomdp=methods.pop("gpomdp"),
        off_policy=methods.pop("off_policy"),
        others={name: method.replace(lr=lr) for name, method in methods.items()},
    )
    blocks = [call(_sample, survey, program.seed, first) for first in range(0, batches, _BLOCK)]
    findings = []
    for label in blocks[0]:
        name = label.split(" ", 1)[1].replace("_", " ")
        samples = np.concatenate([block[label] for block in blocks])
        findings += _findings(name, samples, exact, program.algorithm.num_envs)
    return findings
