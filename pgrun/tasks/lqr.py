"""The discounted linear-quadratic regulator: x′ = Ax + Bu + noise, reward −(xᵀQx + uᵀRu)."""

from types import ModuleType
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from msgspec import Meta

from pgrun.core.errors import BadInput
from pgrun.core.node import ArrayT, NonNegative, Positive
from pgrun.envs.spaces import Box
from pgrun.policies.actor import Rule
from pgrun.policies.policy import Policy
from pgrun.tasks.figure import Figure, Panel, Series
from pgrun.tasks.task import RELATIVE_ERROR, Agent, Headline, History, Scores, Task

Row = Annotated[list[float], Meta(min_length=1, max_length=100)]
Matrix = float | Annotated[list[Row], Meta(min_length=1, max_length=100)]
_PATHS = 512


class LQR(Task):
    differentiable: ClassVar = True
    headline: ClassVar = Headline("optimality_gap", higher_is_better=False)
    score_formats: ClassVar = dict.fromkeys(["optimality_gap"], RELATIVE_ERROR)

    A: Matrix
    B: Matrix
    Q: Matrix
    R: Matrix
    noise: NonNegative
    start_scale: Positive
    gamma: Annotated[float, Meta(gt=0, le=0.9999)]

    def prepared(self) -> Self:
        """A number stands for that multiple of the identity."""
        given: dict[str, Any] = {name: getattr(self, name) for name in "ABQR"}
        states = next((len(given[k]) for k in "ABQ" if isinstance(given[k], list)), 1)
        controls = len(self.B[0]) if isinstance(self.B, list) else states
        shapes = [(states, states), (states, controls), (states, states), (controls, controls)]
        for (name, value), (rows, columns) in zip(given.items(), shapes, strict=True):
            if isinstance(value, list) and [len(row) for row in value] != [columns] * rows:
                raise BadInput(f"env.{name} must have {rows} rows of {columns} numbers.")
            given[name] = np.array(value) if isinstance(value, list) else value * np.eye(rows)
        for name, floor in (("Q", -1e-12), ("R", 0.0)):
            cost = given[name] / (np.abs(given[name]).max() or 1.0)
            if not np.allclose(cost, cost.T) or np.linalg.eigvalsh(cost).min() <= floor:
                kind = "semi-definite" if floor else "definite"
                raise BadInput(f"env.{name} must be symmetric and positive {kind}.")
        self = self.replace(**given)
        try:
            self._riccati()
        except np.linalg.LinAlgError as error:
            raise BadInput("No control keeps the cost finite for this env.A and env.B.") from error
        return self

    @property
    def _matrices(self) -> Any:
        return self.A, self.B, self.Q, self.R

    @property
    def action_space(self) -> Box:
        unbounded = np.full(len(self._matrices[3]), np.inf)
        return Box(low=-unbounded, high=unbounded)

    @property
    def discount(self) -> float:
        return self.gamma

    def reset(self, key: Array) -> Array:
        return self.start_scale * jax.random.normal(key, (len(self._matrices[0]),))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, Array, bool]:
        A, B, Q, R = self._matrices
        moved = A @ state + B @ action + self.noise * jax.random.normal(key, state.shape)
        return moved, -(state @ Q @ state + action @ R @ action), False

    def _riccati(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cost-to-go P, the best gain K, and the curvature R + γBᵀPB of the cost in u."""
        from scipy.linalg import solve_discrete_are

        A, B, Q, R = self._matrices
        P = solve_discrete_are(np.sqrt(self.gamma) * A, np.sqrt(self.gamma) * B, Q, R)
        curvature = R + self.gamma * B.T @ P @ B
        return P, -np.linalg.solve(curvature, self.gamma * B.T @ P @ A), curvature

    def solve(self) -> "Gain":
        return Gain(gain=self._riccati()[1])

    def _affine_cost(self, xp: ModuleType, gain: ArrayT, offset: ArrayT, variance: ArrayT) -> Any:
        """Σ_t γ^t E[cost] for u = Kx + k + noise, from the second moments of (x, 1).

        Doubling sums 2²⁰ periods in 20 steps, under NumPy or, differentiably, under JAX.
        """
        A, B, Q, R = self._matrices
        n, gamma = len(A), self.gamma
        state, control = xp.eye(n, n + 1), xp.concatenate([gain, offset[:, None]], 1)
        constant = xp.eye(n + 1)[-1:]
        motion = xp.sqrt(gamma) * xp.concatenate([A @ state + B @ control, constant])
        shocks = B @ xp.diag(variance) @ B.T + self.noise**2 * xp.eye(n)
        moments = state.T @ (self.start_scale**2 * xp.eye(n) + gamma / (1 - gamma) * shocks) @ state
        moments += constant.T @ constant
        for _ in range(20):
            moments, motion = moments + motion @ moments @ motion.T, motion @ motion
        weights = state.T @ Q @ state + control.T @ R @ control
        return xp.trace(weights @ moments) + xp.diag(R) @ variance / (1 - gamma)

    def exact_return(self, policy: Policy) -> Array | None:
        settings = policy.settings
        if settings.name != "linear" or settings.features != "identity":
            return None
        origin = jnp.zeros(len(self._matrices[0]))
        offset = policy.act(origin)
        variance = jnp.broadcast_to(jnp.exp(2 * policy.log_std(policy.params)), offset.shape)
        gain = jax.jacrev(policy.act)(origin)
        return -jnp.asarray(self._affine_cost(jnp, gain, offset, variance))

    @np.errstate(over="ignore", invalid="ignore")
    def track(self, agent: Agent) -> Scores:
        """Exact for an affine rule; any other is simulated, and gets a standard error."""
        _, best, _ = self._riccati()
        nothing = np.zeros(len(best))
        optimal = self._affine_cost(np, best, nothing, nothing)
        probe = self.start_scale * np.random.default_rng(0).normal(size=(_PATHS, best.shape[1]))
        design, action = np.c_[probe, np.ones(_PATHS)], agent.act(probe).astype(float)
        fit = np.linalg.lstsq(design, action)[0]
        if np.allclose(design @ fit, action, atol=1e-5 * np.abs(action).max()):
            excess, error = self._affine_cost(np, fit[:-1].T, fit[-1], nothing) - optimal, 0.0
        else:
            paths = self._excess_costs(agent, probe)
            excess, error = paths.mean(), paths.std() / np.sqrt(_PATHS)
        return {
            "optimality_gap": np.nan_to_num(excess / optimal, nan=np.inf, posinf=np.inf),
            "optimality_gap_se": error / optimal,
            "exact_return": -(optimal + excess),
            "optimal_return": -optimal,
        }

    def _excess_costs(self, agent: Agent, state: np.ndarray) -> np.ndarray:
        """J* − J = Σ_t γ^t (u − K*x)ᵀ(R + γBᵀPB)(u − K*x), whose noise vanishes at the optimum."""
        A, B, _, _ = self._matrices
        _, best, curvature = self._riccati()
        shocks, excess = np.random.default_rng(1), np.zeros(len(state))
        for t in range(self.evaluation_steps):
            action = agent.act(state)
            miss = action - state @ best.T
            excess += self.gamma**t * (miss @ curvature * miss).sum(1)
            state = state @ A.T + action @ B.T + self.noise * shocks.normal(size=state.shape)
        return excess

    def figures(self, history: History) -> list[Figure]:
        best = self._riccati()[1]
        x = self.start_scale * np.linspace(-3, 3, 61)
        states = np.outer(x, np.eye(best.shape[1])[0])
        series = [
            Series("learned", x, history[-1][1].act(states)[:, 0], colour=0),
            Series("exact", x, best[0, 0] * x, "reference"),
        ]
        panel = Panel("first state, the others at 0", "first control", series)
        return [Figure("control_rule", "The rule and the optimal gain.", [panel])]


class Gain(Rule):
    gain: np.ndarray

    def action(self, obs: Array) -> Array:
        return jnp.asarray(self.gain) @ obs
