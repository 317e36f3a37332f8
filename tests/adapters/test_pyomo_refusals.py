"""A Pyomo model that cannot be read is refused by name, with the fix, and is left as it was."""

import numpy as np
import pyomo.environ as pyo
import pyomo.kernel as kernel
import pytest
from pyomo.dae import ContinuousSet, DerivativeVar
from pyomo.gdp import Disjunction
from pyomo.mpec import Complementarity, complements
from pyomo.network import Arc, Port

from debias_solvers import (
    DataError,
    InfeasibleError,
    ModelError,
    SizeError,
    UnboundedError,
    plugin_solver,
)
from tests.adapters import pyomo_models as models
from tests.adapters.pyomo_models import COSTS, ITEMS, fingerprint, knapsack


def base():
    model = knapsack(domain=pyo.Reals)
    model.unset = pyo.Param(mutable=True)
    model.zero = pyo.Param(initialize=0, mutable=True)
    model.text = pyo.Param(initialize="high", mutable=True, within=pyo.Any)
    model.empty = pyo.Expression()
    model.y = pyo.Var()
    return model


def refused(model, message, uncertain=None, error=ModelError):
    before = fingerprint(model)
    with pytest.raises(error, match=message):
        plugin_solver(model, uncertain).solve()
    assert fingerprint(model) == before


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (lambda m: m.c[1] ** 2 * m.x[0], r"c\[1\].*must be linear"),
        (lambda m: m.c[1] * m.c[2], r"c\[2\].*c\[1\].*must be linear"),
        (lambda m: m.x[0] / m.c[1], r"c\[1\].*must be linear"),
        (lambda m: pyo.log(m.c[1]) * m.x[0], r"log\(c\[1\]\).*must be linear"),
        (lambda m: abs(m.c[1]) * m.x[0], r"abs\(c\[1\]\)"),
        (lambda m: -((m.c[1] * m.x[0]) ** 2), r"c\[1\].*must be linear"),
        (lambda m: -((m.c[1] - m.x[0]) ** 2), r"c\[1\].*must be linear"),
        (lambda m: pyo.Expr_if(m.c[1] >= 2, m.x[0], 0), r"c\[1\].*must be linear"),
        (lambda m: -m.c[1] * m.x[0] ** 2, r"c\[1\].*solver="),
        (lambda m: pyo.log(1 + m.x[0]), r"'value' has the nonlinear term log.*solver="),
        (lambda m: -abs(m.x[0] - 0.5), "nonlinear term abs"),
        (lambda m: m.x[0] * m.x[1] * m.x[2], "nonlinear term"),
        (lambda m: m.x[0] ** 2, "'value' is nonlinear and not convex"),
        (lambda m: m.x[0] * m.x[1], "not convex"),
        (lambda m: 2.001 * m.x[0] * m.x[1] - m.x[0] ** 2 - m.x[1] ** 2, "not convex"),
        (lambda m: m.unset * m.x[0], "'unset' in Objective 'value' has no value"),
        (lambda m: m.text * m.x[0], "'value' holds something that is not a real number"),
        (lambda m: m.x[0] / m.zero, "cannot be evaluated"),
        (lambda m: pyo.log(m.zero) * m.x[0], "cannot be evaluated"),
        (lambda m: (m.zero - 1) ** 0.5 * m.x[0], "cannot be evaluated"),
        (lambda m: m.empty + m.x[0], "'empty' in Objective 'value' is empty"),
        (lambda m: np.nan * m.x[0], "NaN or infinite"),
        (lambda m: np.inf * m.x[0] - np.inf * m.x[1], "NaN or infinite"),
    ],
)
def test_objectives(term, message):
    model = base()
    model.value.expr += term(model)
    refused(model, message)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda m: m.c[1] * m.x[1] <= 4, r"c\[1\]' also stands in Constraint 'bad'"),
        (lambda m: m.x[1] <= 2 * m.c[1], r"c\[1\]' also stands in Constraint 'bad'"),
        (lambda m: m.x[1] + m.c[1] <= 9, r"c\[1\]' also stands in Constraint 'bad'"),
        (lambda m: m.x[1] / m.c[1] <= 9, r"c\[1\]' also stands in Constraint 'bad'"),
        (lambda m: m.value.expr >= 1, "also stands in Constraint 'bad'"),
        (lambda m: pyo.exp(m.x[0]) <= 2, r"'bad' has the nonlinear term exp.*solver="),
        (lambda m: m.x[0] ** 2 == 0.5, "'bad' is nonlinear and not convex"),
        (lambda m: m.y**2 >= 0.5, "not convex"),
        (lambda m: m.x[0] * m.x[1] <= 0.5, "not convex"),
        (lambda m: m.x[0] <= m.unset, "'unset' in Constraint 'bad' has no value"),
        (lambda m: m.x[0] <= m.text, "'bad' holds something that is not a real number"),
        (lambda m: m.x[0] + m.x[1] <= np.nan, "'bad' has the bound nan"),
        (lambda m: np.inf * m.x[0] <= 1, "'bad' has a coefficient that is NaN or infinite"),
        (lambda m: m.x[0] + np.inf <= np.inf, "'bad' has a coefficient that is NaN or infinite"),
        (lambda m: np.nan * m.x[0] ** 2 <= 1, "'bad' has a coefficient that is NaN or infinite"),
        (lambda m: pyo.inequality(m.x[0], m.x[1], 1), "'bad' is a range.*two constraints"),
    ],
)
def test_constraints(row, message):
    model = base()
    model.bad = pyo.Constraint(expr=row(model))
    refused(model, message)


@pytest.mark.parametrize(
    ("component", "message"),
    [
        (lambda m: pyo.SOSConstraint(var=m.x, sos=1), "SOSConstraint 'bad'.*binary"),
        (lambda m: Disjunction(expr=[[m.x[0] == 0], [m.x[1] == 0]]), "'bad.*gdp.bigm"),
        (lambda m: Complementarity(expr=complements(m.x[0] >= 0, m.y >= 0)), "'bad'.*mpec"),
        (lambda m: pyo.LogicalConstraint(expr=pyo.lnot(m.flag)), "'bad'.*logical_to_disjunctive"),
        (lambda m: Arc(source=m.port[0], destination=m.port[1]), "'bad'.*expand_arcs"),
        (lambda m: DerivativeVar(m.level, wrt=m.time), "'bad'.*dae"),
        (lambda m: pyo.Objective(expr=m.x[0]), r"2 active objectives \('value', 'bad'\)"),
    ],
)
def test_components(component, message):
    model = base()
    model.flag, model.time = pyo.BooleanVar(), ContinuousSet(bounds=(0, 1))
    model.level = pyo.Var(model.time)
    model.port = Port([0, 1], rule=lambda m, j: {"flow": m.x[j]})
    model.bad = component(model)
    refused(model, message)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.value.deactivate(), "no active objective"),
        (lambda m: m.x[0].setub(m.c[0]), r"c\[0\]' also stands in Var 'x\[0\]'"),
        (lambda m: m.x[0].setub(m.unset), r"'unset' in Var 'x\[0\]' has no value"),
        (lambda m: m.x[0].setub(np.nan), r"x\[0\]' has the bound nan"),
        (lambda m: m.x[0].fix(), r"x\[0\]' is fixed at None"),
        (lambda m: m.x[0].fix(np.nan, skip_validation=True), r"x\[0\]' is fixed at nan"),
        (lambda m: setattr(m.x[0], "domain", pyo.RangeSet(0, 10, 2)), r"domain of Var 'x\[0\]'"),
        (lambda m: setattr(m.x[0], "domain", pyo.RangeSet(0.5, 3.5, 1)), "domain of Var"),
        (lambda m: setattr(m.x[0], "domain", pyo.Set(initialize=[0, 1, 5])), "domain of Var"),
        (lambda m: m.value.set_value(3), "no variable"),
        (lambda m: m.value.set_value(m.x[0] + m.y), "one or a list of: Var 'x', Var 'y'"),
    ],
)
def test_edits(edit, message):
    model = base()
    edit(model)
    refused(model, message)


@pytest.mark.parametrize(
    ("uncertain", "message"),
    [
        (lambda m: "c", "not a str.*Param 'c', Var 'x'"),
        (lambda m: COSTS, "not a ndarray"),
        (lambda m: {0: 1.0}, "not a float"),
        (lambda m: m.room, "not a ScalarConstraint"),
        (lambda m: m.x[0] + 1, "takes a mutable Param or a Var"),
        (lambda m: pyo.Var, "takes a mutable Param or a Var"),
        (lambda m: [], "is empty"),
        (lambda m: [m.c, m.c[0]], r"c\[0\]' twice"),
        (lambda m: [m.c, m.x], "only one of the two"),
        (lambda m: m.zero, "'zero' is not in Objective 'value'"),
        (lambda m: m.budget, "'budget' also stands in Constraint 'room'"),
        (lambda m: m.frozen, "'frozen' is immutable.*mutable=True.*Var 'x'"),
        (lambda m: m.nothing, "'nothing' has no entries"),
        (lambda m: m.clone().c, "another model"),
        (lambda m: pyo.Param(ITEMS, mutable=True), "another model"),
    ],
)
def test_uncertain(uncertain, message):
    model = base()
    model.frozen, model.nothing = models.param(ITEMS, COSTS, mutable=False), pyo.Var([])
    refused(model, message, uncertain(model))


@pytest.mark.parametrize("collected", [False, True])
@pytest.mark.parametrize("name", ["c", "x"])
def test_a_component_that_was_declared_anew(name, collected):
    model = knapsack()
    old = [model.component(name)]
    model.del_component(name)
    model.add_component(name, pyo.Var(ITEMS) if name == "x" else models.param(ITEMS, COSTS))
    if collected:
        old.clear()
    with pytest.raises(ModelError, match="declared anew"):
        plugin_solver(model, model.component(name))


def test_a_deleted_entry():
    model = knapsack()
    del model.x[3]
    refused(model, "deleted")


def test_a_slice_with_a_wrong_name():
    model, _ = models.nested_blocks(COSTS)
    refused(model, "cots", model.site[:].cots, DataError)


def test_piecewise_by_sos():
    refused(models.piecewise(COSTS, "SOS2")[0], "SOSConstraint 'curve.*pw_repn='INC'")


def test_an_uncertain_param_that_holds_text():
    model = base()
    model.value.expr += model.text * model.x[0]
    refused(model, "'text' holds something that is not a number", model.text)


def test_integer_variables_with_a_quadratic_term():
    model = knapsack()
    model.value.expr -= model.x[0] ** 2
    refused(model, "Integer variables.*solver=")


def test_models_of_other_kinds():
    abstract = pyo.AbstractModel()
    abstract.x = pyo.Var()
    with pytest.raises(ModelError, match="create_instance"):
        plugin_solver(abstract)
    with pytest.raises(ModelError, match="ConcreteModel"):
        plugin_solver(kernel.block())


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.budget.set_value(-1), "(?i)infeasible|no decision"),
        (lambda m: m.x[0].setlb(2), r"x\[0\]' has the lower bound 2"),
        (lambda m: m.x.fix(1), "'room' fails whatever"),
        (lambda m: m.room.set_value((m.budget, m.x[0] + m.x[1], 1)), "lower bound of.*'room'"),
        (lambda m: m.room.set_value(pyo.Constraint.Infeasible), "'room' fails whatever"),
    ],
)
def test_infeasible(edit, message):
    model = base()
    edit(model)
    refused(model, message, model.c, InfeasibleError)


def test_an_unbounded_model_names_the_variable():
    model = base()
    model.value.expr += model.y
    refused(model, r"\by\b", error=UnboundedError)


def test_a_product_of_long_sums_is_refused_before_it_is_multiplied_out():
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(6000))
    total = sum(model.x.values())
    for term in (total * (total + 1), -(total**2)):
        model.del_component("value")
        model.value = pyo.Objective(expr=term)
        with pytest.raises(SizeError, match="new variable"):
            plugin_solver(model)
