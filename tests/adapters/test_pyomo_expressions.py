"""For any expression, the form that is read has the value that Pyomo computes."""

import operator

import numpy as np
import pyomo.environ as pyo
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from debias_solvers import ModelError
from debias_solvers.own.nonlinear import read_nonlinear

LEAVES = [
    *(lambda m, j=j: m.x[j] for j in range(4)),
    *(lambda m, j=j: m.c[j] for j in range(2)),
    *(lambda m, j=j: m.c[j] * m.x[j + 2] for j in range(2)),
    lambda m: m.rate,
    lambda m: m.zero,
    lambda m: m.shared,
    lambda m: 2,
    lambda m: np.float64(-0.5),
]
UNARY = [
    operator.neg,
    lambda a: a**2,
    lambda a: a**1,
    lambda a: a / 4,
    lambda a: 1.5 * a,
    lambda a: pyo.atan(a),
]
BINARY = [operator.add, operator.sub, operator.mul, lambda a, b: a / (1 + b**2)]


def _apply(function, *parts):
    return lambda m: function(*(part(m) for part in parts))


expressions = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: (
        st.builds(_apply, st.sampled_from(UNARY), inner)
        | st.builds(_apply, st.sampled_from(BINARY), inner, inner)
        | st.builds(_apply, st.sampled_from(BINARY[:3]), inner, inner)
    ),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(expressions, st.booleans(), st.sampled_from([pyo.minimize, pyo.maximize]))
def test_the_form_has_pyomos_value(expression, on_variable, sense):
    rng = np.random.default_rng(0)
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(4), initialize=lambda *_: rng.uniform(1, 2))
    m.x[3].fix()
    m.c = pyo.Param(range(2), mutable=True, initialize={0: 0.7, 1: 1.3})
    m.rate, m.zero = (pyo.Param(mutable=True, initialize=value) for value in (3, 0))
    m.shared = pyo.Expression(expr=m.rate * m.x[0] - m.x[3] + 1)
    m.total = pyo.Objective(expr=m.c[0] * m.x[0] + expression(m), sense=sense)

    def value(costs):
        m.c.store_values(dict(enumerate(costs)))
        return pyo.value(m.total)

    try:
        reading, extras = read_nonlinear(m, m.x if on_variable else m.c)
    except ModelError as error:
        assert not on_variable and "linear in" in str(error)
        return
    form, (block,) = reading.form, reading.blocks
    columns = [extras.term[j] if j in extras.term else extras.x[j] for j in range(form.n_columns)]
    x = np.array([pyo.value(column, exception=False) or 0.0 for column in columns])

    def read_value(costs):
        return costs @ form.exposure_at(x) + form.sense * form.certain_objective(x)

    assert read_value(block.held) == approx(value([0.7, 1.3]))
    if not on_variable:
        assert read_value(np.array([-2.1, 0.4])) == approx(value([-2.1, 0.4]))
