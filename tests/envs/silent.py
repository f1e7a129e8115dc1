"""Models in which JAX silently clamps an index, repeats a draw or drops float64.

The parameter `fault` selects the faulty term that reaches an output, so that one compilation serves
every case. With `fault=0` all of them are discarded. A comment marks the line of each.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random

import pgrun


class Worker(pgrun.Task):
    fault: float = 0.0
    wage: jax.Array = [1.0, 2.0, 3.0, 4.0]
    discount = 1.0
    time_limit = 6
    action_space = pgrun.Box(0, 2)

    def reset(self, key):
        return {"age": jnp.zeros((), int), "cash": jnp.zeros(())}

    def step(self, key, state, hours):
        return state, hours * self.compute_pay(state["age"]), False

    def select_term(self, terms):
        return sum(jnp.where(self.fault == fault, term, 0) for fault, term in terms.items())


class Indices(Worker):
    """Random actions retire long before age 40."""

    profile: jax.Array = [1.0] * 40
    time_limit = 60
    action_space = pgrun.Dict(works=pgrun.Discrete(2), hours=pgrun.Box(0, 2))

    def reset(self, key):
        cash = self.wage[4]  # fault 1
        return {"age": jnp.zeros((), int), "cash": self.select_term({1: cash})}

    def observe(self, state):
        wage = jnp.take(self.wage, state["age"] // 10)  # fault 2
        return state | {"wage": self.select_term({2: wage})}

    def action_bounds(self, obs):
        overtime = self.wage[obs["age"].astype(int)]  # fault 3
        return {"hours": (0.0, 2 + self.select_term({3: overtime}))}

    def moments(self, obs, action):
        bonus = jnp.eye(4)[0, -1 - obs["age"].astype(int)]  # fault 4
        return {"bonus": self.select_term({4: bonus})}

    def step(self, key, state, action):
        def raise_wage(_, wage):
            return wage.at[age].set(9.0)  # fault 5

        age, ages = state["age"], state["age"] + jnp.arange(4)
        raised = lax.cond(age > 0, lambda: lax.fori_loop(0, age, raise_wage, self.wage)[0], float)
        late = self.profile[age]  # fault 6
        pay = self.select_term({5: raised, 6: late}) + self.wage[age % 4 - 4]
        pay += (age < 4) * self.wage[age] + jnp.where(ages < 4, self.wage[ages], 0).sum()
        pay += self.wage.at[age].get(mode="clip") + self.wage.at[age].set(0, mode="drop").sum()
        pay += jnp.take(self.wage, age, fill_value=0.0)
        pay += jax.ops.segment_sum(self.wage, ages, 2).sum()
        # Index 60 is read only for the state that follows the last step.
        cash = state["cash"] + jnp.arange(60.0)[age + 1]
        return {"age": age + 1, "cash": cash}, pay * action["hours"], action["works"] == 0


class Keys(Worker):
    def reset(self, key):
        return {"age": jnp.zeros((), int), "cash": random.uniform(key)}

    def step(self, key, state, hours):
        def add_shock(total, _):
            return total + random.uniform(keys[0]), None  # fault 1

        keys, age = random.split(key, 6), state["age"]
        in_scan = lax.scan(add_shock, 0.0, length=2)[0]
        in_vmap = jax.vmap(lambda wage: wage * random.uniform(keys[1]))(self.wage).sum()  # fault 2
        constant = random.uniform(random.fold_in(random.PRNGKey(0), age))  # fault 3
        is_ill = (age == 3) & (random.uniform(keys[2]) < 0.5)  # fault 4
        after_split = random.uniform(key)  # fault 5
        with_reset = random.uniform(keys[3])  # fault 6
        terms = {1: in_scan, 2: in_vmap, 3: constant, 4: is_ill, 5: after_split, 6: with_reset}
        pay = self.select_term(terms) + random.uniform(keys[2])
        pay += random.uniform(random.fold_in(keys[4], 0))
        pay += random.uniform(random.fold_in(keys[4], 1))
        # The survivor and the newborn share a key, and only one of them is selected.
        survivor = {"age": age + 1, "cash": with_reset}
        state = jax.tree.map(lambda a, b: jnp.where(age >= 3, a, b), self.reset(keys[3]), survivor)
        return state, pay * hours, False


class Float64Dtype(Worker):
    def compute_pay(self, age):
        return jnp.ones((), dtype=jnp.float64)


class Float64Scalar(Worker):
    def compute_pay(self, age):
        return jnp.float64(2.0)


class Float64AfterInt64(Worker):
    def compute_pay(self, age):
        age = age.astype(jnp.int64)
        return age.astype("float64")


class Float64Context(Worker):
    def compute_pay(self, age):
        with jax.enable_x64():
            return (age * jnp.ones(())).astype(jnp.float32)


class NumPyConstant(Worker):
    def compute_pay(self, age):
        return np.float64(2) * age.astype(jnp.int64).astype(float) + jnp.asarray(np.ones(2))[0]
