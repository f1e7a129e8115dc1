"""Figures for any model, from a simulated population: rules, distributions, lives and responses."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from pgrun.studies.crowd import Stretch
from pgrun.studies.population import Population
from pgrun.tasks.figure import Figure, Panel, Series

_PERIODS, _LONGEST, _RESPONSE = 64, 400, 40
_MOST_ROWS, _MOST_PANELS, _MOST_FIGURES, _MOST_LEGENDS = 60_000, 12, 6, 4
_RANKS = [f"{rank} in the title's variable" for rank in ("lowest", "low", "high", "highest")]
_BINS, _FEW, _LINES, _LIVES = 40, 128, 4, 3
_COARSE, _FEWEST_IN_A_BIN = 12, 5
_IDLE = " States where a choice has no effect are left out of its panels."


def _bins(x: np.ndarray, count: int) -> np.ndarray:
    """Each value's bin: its level if there are few, or else one of about equally full ones."""
    levels, index = np.unique(x, return_inverse=True)
    if len(levels) <= (_FEW if count == _BINS else count):
        return index
    return np.searchsorted(
        np.unique(np.quantile(x, np.arange(1, count) / count, method="lower")), x
    )


def _varies(x: np.ndarray) -> bool:
    return bool(x.size and np.ptp(x))


def _means(bins: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.bincount(bins, x) / np.maximum(np.bincount(bins), 1)


def _explained(bins: np.ndarray, y: np.ndarray) -> float:
    return float(_means(bins, y)[bins].var())


def _groups(name: str, z: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """A few levels of a variable that has few, or else its quarters."""
    levels = np.unique(z)
    if len(levels) > _FEW:
        for part in (_bins(z, _LINES) == index for index in range(_LINES)):
            if part.any():
                yield f"{name} {z[part].min():.3g} to {z[part].max():.3g}", part
        return
    shares = (np.arange(_LINES) + 0.5) / _LINES
    for level in (
        levels if len(levels) <= _LINES + 1 else np.unique(np.quantile(z, shares, method="lower"))
    ):
        yield f"{name} = {level:.4g}", z == level


@dataclasses.dataclass
class PopulationFigures:
    population: Population
    exact: Population | None
    """That of the exact solution, which is drawn beside it."""

    def __post_init__(self) -> None:
        crowd = self.population.crowd
        self.env, self.names = crowd.env, crowd.names
        self.periods = min(self.population.life or _PERIODS, _LONGEST)
        self.states = range(self.env.observation_size)
        self.actions = range(self.states.stop, self.states.stop + self.env.action_space.entries)
        self.moments = range(self.actions.stop + 1, len(self.names))

    def all(self, taken: Iterable[str]) -> list[Figure]:
        """Without the rules if the task has drawn its own."""
        figures = [] if "rules" in taken else list(self._rules())
        figures += [self._distributions(), self._profiles(), self._lives(), *self._responses()]
        return [figure for figure in figures if figure.panels]

    @property
    def _where(self) -> str:
        if self.population.life:
            return "over all ages"
        if self.population.unsettled:
            return f"in the first {self.periods} periods, since the population never settles"
        return f"in the stationary population, after a burn-in of {self.population.burn_in:,}"

    @functools.cached_property
    def _panels(self) -> list[Stretch]:
        return [
            self._panel(population) for population in (self.population, self.exact) if population
        ]

    def _panel(self, population: Population) -> Stretch:
        """A choice is left out where it has no effect, since anything is right there."""
        panel = population.panel(self.periods)
        panel.values[:, self.actions.start : self.actions.stop][panel.idle] = np.nan
        return panel

    @functools.cached_property
    def _rows(self) -> list[np.ndarray]:
        """[quantity, row], for the policy and then for the exact one."""
        tables = [values.transpose(1, 0, 2)[:, alive] for values, alive, _ in self._panels]
        return [table[:, :: table.shape[1] // _MOST_ROWS | 1].astype(float) for table in tables]

    def _known(self, *quantities: int) -> np.ndarray:
        """The policy's rows in which these are finite."""
        return self._rows[0][:, np.isfinite(self._rows[0][list(quantities)]).all(0)]

    @functools.cached_property
    def _shown(self) -> list[int]:
        """What varies: moments, actions and states, in that order, and none of them twice."""
        rows, shown = self._rows[0], list[int]()
        for i in (*self.moments, *self.actions, *self.states):
            new = not any(np.array_equal(rows[i], rows[j]) for j in shown)
            if len(shown) < _MOST_PANELS and new and _varies(self._known(i)[i]):
                shown.append(i)
        return shown

    def _rules(self) -> Iterator[Figure]:
        caption = (
            f"{self._where}. Lines follow the variable that tells most besides, and bands hold 80% "
            "of the agents."
        )
        for action in self.actions[:_MOST_FIGURES]:
            name, idle = self.names[action], _IDLE * self._is_ever_idle([action])
            yield Figure(
                f"rule_{name}",
                f"The mean of {name} against each state variable, {caption}{idle}",
                self._against_states(action, _MOST_PANELS),
            )
        moments = [i for i in self._shown if i in self.moments]
        yield Figure(
            "rule_moments",
            f"Each moment against the state variable that tells most about it, {caption}",
            [panel for moment in moments for panel in self._against_states(moment, 1)],
        )

    def _is_ever_idle(self, quantities: list[int]) -> bool:
        entries = [i - self.actions.start for i in quantities if i in self.actions]
        return bool((self._panels[0].idle[:, entries] & self._panels[0].alive[:, None]).any())

    def _against_states(self, quantity: int, count: int) -> list[Panel]:
        rows = self._known(*self.states, quantity)
        coarse = {i: _bins(rows[i], _COARSE) for i in self.states if _varies(rows[i])}
        ranked = sorted(coarse, key=lambda i: -_explained(coarse[i], rows[quantity]))[:_MOST_PANELS]

        def partner(state: int) -> int | None:
            jointly = lambda i: _explained(_COARSE * coarse[state] + coarse[i], rows[quantity])
            return max((i for i in ranked if i != state), key=jointly, default=None)

        crowded = min(len(ranked), count) > _MOST_LEGENDS
        return [
            self._rule(rows, quantity, state, partner(state), crowded) for state in ranked[:count]
        ]

    def _rule(
        self, rows: np.ndarray, action: int, state: int, other: int | None, crowded: bool
    ) -> Panel:
        series, binary = [], np.isin(rows[action], (0, 1)).all()
        groups = (
            [("", rows[state] < np.inf)]
            if other is None
            else list(_groups(self.names[other], rows[other]))
        )
        title = ""
        if crowded and other is not None and len(groups) == len(_RANKS):
            # Small panels have no room for a legend each.
            title = f"lines by {self.names[other]}"
            groups = [(rank, part) for rank, (_, part) in zip(_RANKS, groups, strict=True)]
        for colour, (label, part) in enumerate(groups):
            x, y = rows[state, part], rows[action, part]
            bins = _bins(x, _BINS)
            full = np.flatnonzero(np.bincount(bins) >= min(_FEWEST_IN_A_BIN, len(x) / _FEW + 1))
            band = np.reshape([np.quantile(y[bins == b], [0.1, 0.9]) for b in full], (-1, 2)).T
            continuous = action not in self.actions[self.env.action_space.amounts :] and not binary
            centres = _means(bins, x)[full], _means(bins, y)[full]
            series.append(
                Series(label, *centres, colour=colour, band=tuple(band) if continuous else None)
            )
        return Panel(
            self.names[state],
            self.names[action] + ", share of agents" * bool(binary),
            series,
            title,
        )

    def _distributions(self) -> Figure:
        panels = []
        for i in self._shown:
            own = self._known(i)[i]
            levels, (low, high) = np.unique(own), np.quantile(own, [0.001, 0.999])
            if len(levels) <= _FEW:
                x, edges = levels, np.r_[-np.inf, (levels[1:] + levels[:-1]) / 2, np.inf]
            else:
                low, high = (low, high) if high > low else levels[[0, -1]]
                edges = np.linspace(low, high, _BINS + 1)
                x = (edges[1:] + edges[:-1]) / 2
            shares = [
                np.histogram(rows[i], edges)[0] / np.isfinite(rows[i]).sum() for rows in self._rows
            ]
            series = [Series("learned", x, shares[0], "bars", colour=0)]
            series += [Series("exact", x, share, "reference") for share in shares[1:]]
            panels.append(Panel(self.names[i], "share of agents", series))
        return Figure(
            "distributions",
            f"Distributions {self._where}.{_IDLE * self._is_ever_idle(self._shown)}",
            panels,
        )

    @functools.cached_property
    def _age(self) -> int | None:
        """The state variable that rises by the same step in each period, if there is one."""
        values, alive, _ = self._panels[0]
        for i in self.states:
            steps = np.diff(values[:, i], axis=0)[alive[1:]]
            if steps.size and steps.min() > 0 and np.ptp(steps) <= 1e-3 * steps.min():
                return i if len(np.unique(values[:, i][alive])) <= _LONGEST else None
        return None

    def _profile(self, panel: Stretch, i: int) -> tuple[np.ndarray, ...]:
        """Ages, means, and the 10th and 90th percentiles."""
        known = panel.alive & np.isfinite(panel.values[:, i])
        age = np.nonzero(known)[0] if self._age is None else panel.values[:, self._age][known]
        ages, counts = np.unique(age, return_counts=True)
        cohorts = np.split(panel.values[:, i][known][np.argsort(age)], counts.cumsum()[:-1])
        rows = [
            (age, cohort.mean(), *np.quantile(cohort, [0.1, 0.9]))
            for age, cohort in zip(ages, cohorts, strict=False)
            if len(cohort) >= _FEWEST_IN_A_BIN
        ]
        return tuple(np.reshape(rows, (-1, 4)).T)

    def _profiles(self) -> Figure:
        panels = []
        for i in (i for i in self._shown if self.population.life and i != self._age):
            (ages, mean, low, high), *exact = (self._profile(panel, i) for panel in self._panels)
            band = (low, high) if len(np.unique(self._known(i)[i])) > 2 else None
            series = [Series("learned", ages, mean, colour=0, band=band)]
            series += [Series("exact", x, y, "reference") for x, y, _, _ in exact]
            x_label = "period of life" if self._age is None else self.names[self._age]
            panels.append(Panel(x_label, self.names[i], series))
        caption = "Means by age, with bands that hold 80% of those still alive."
        caption += _IDLE * self._is_ever_idle(self._shown)
        return Figure("profiles", caption, panels)

    def _lives(self) -> Figure:
        paths = [self._panels[0]]
        if self.exact:
            same_start = dataclasses.replace(self.exact, cursor=self.population.cursor)
            paths.append(self._panel(same_start))
        panels = []
        for i in (i for i in self._shown if i != self._age):
            series = []
            for life in range(_LIVES):
                for path in paths:
                    # Every second agent, since its neighbour is its mirror image.
                    t = np.flatnonzero(path.alive[:, 2 * life])
                    y = path.values[t, i, 2 * life]
                    own = Series(f"agent {life + 1}", t, y, colour=life, in_legend=False)
                    exact = Series("exact", t, y, "reference", in_legend=False)
                    series.append(own if path is paths[0] else exact)
            panels.append(Panel("period", self.names[i], series))
        dashed = " Dashes show the exact rule under the same shocks." * bool(self.exact)
        return Figure("lives", f"{_LIVES} agents.{dashed}", panels)

    def _responses(self) -> Iterator[Figure]:
        if not self.env.gives("impulses"):
            return
        own, *exact = (p.responses(_RESPONSE) for p in (self.population, self.exact) if p)
        for number, (name, response) in enumerate(own.items(), 1):
            panels, t = [], np.arange(len(response.value))
            for i in self.moments or self._shown:
                y, reach = response.value[:, i], 2 * response.error[:, i]
                series = [Series("learned", t, y, colour=0, band=(y - reach, y + reach))]
                for path in (other[name].value[:, i] for other in exact):
                    series.append(Series("exact", np.arange(len(path)), path, "reference"))
                panels.append(
                    Panel("periods after the impulse", f"change in {self.names[i]}", series, name)
                )
            if np.nan_to_num(response.value).any():
                caption = f"The mean response to {name}, under shared shocks, with 95% bands."
                yield Figure(f"response_{number}", caption, panels[:_MOST_PANELS])
