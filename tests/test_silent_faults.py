"""An index, a key or a dtype that JAX handles silently is refused if it affects a result."""

import re

import pytest
from support import plan, probe

from pgrun.core.errors import BadInput


def get_refusal(name, overrides=""):
    with pytest.raises(BadInput) as refusal:
        plan(f"{probe(name, 'silent')} algo=reinforce {overrides}")
    return str(refusal.value)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize("name", ["Indices", "Keys", "NumPyConstant"])
def test_what_affects_no_output_is_accepted(name):
    assert type(plan(f"{probe(name, 'silent')} algo=reinforce").task).__name__ == name


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (1, "Index 4 is out of range for env.wage, which has length 4."),
        (2, "Index 4 is out of range for env.wage, which has length 4."),
        (3, "Index 4 is out of range for env.wage, which has length 4."),
        (4, "Index -5 is out of range for an array, which has length 4 on axis 1."),
        (5, "Index 4 is out of range for env.wage, which has length 4."),
        (6, "Index 40 is out of range for env.profile, which has length 40."),
    ],
)
def test_an_index_out_of_range_is_refused_with_its_line(fault, message):
    refusal = get_refusal("Indices", f"env.fault={fault}")
    assert refusal.startswith(message) and refusal.endswith(f"# fault {fault}")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(1, "loop"), (2, "vmap"), (3, "constant"), (4, "twice"), (5, "twice"), (6, "twice")],
)
def test_a_reused_key_is_refused_with_its_line(fault, cause):
    refusal = get_refusal("Keys", f"env.fault={fault}")
    assert cause in refusal.splitlines()[0] and "jax.random.split" in refusal
    assert re.findall(r"# fault (\d)", refusal) == [str(fault)]


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype")
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("Float64Dtype", "dtype=jnp.float64"),
        ("Float64Scalar", "jnp.float64(2.0)"),
        ("Float64AfterInt64", 'astype("float64")'),
        ("Float64Context", "age * jnp.ones(())"),
    ],
)
def test_a_request_for_float64_is_refused_with_its_line(name, line):
    refusal = get_refusal(name)
    assert "requests float64" in refusal and line in refusal.splitlines()[-1]
