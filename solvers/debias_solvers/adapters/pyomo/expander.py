"""Expands Pyomo expressions into polynomials, and numbers the variables that it meets.

Pyomo's own readers fold mutable Params and fixed variables into numbers, or else build a new
expression for each coefficient. Here an uncertain cost is a symbol like any variable, so one pass
gives the exposure, and finds a cost in a constraint.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

from pyomo.core.expr import numeric_expr as nodes

from debias_solvers.adapters.pyomo.polynomials import ONE, Polynomial, cost_symbol
from debias_solvers.errors import ModelError

OWN_SOLVER = "run your own solver: plugin_solver(model, uncertain, solver=...)"

Pending = list[tuple[float, Any]]  # weighted expressions that are still to be added
Step = Generator[Any, Polynomial, None]  # yields an expression and is sent its polynomial


def describe(component: Any) -> str:
    return f"{component.ctype.__name__} '{component.name}'"


def excerpt(expression: Any) -> str:
    text = str(expression)
    return text if len(text) <= 80 else f"{text[:77]}..."


class Expander:
    """Reads the expressions of one model.

    Args:
        costs: Mutable Params or named Expressions to keep as symbols. None holds a place.
        exposed: Variables that take the first columns, whether fixed, free or unused.

    Attributes:
        variables: The variable of each column so far.
        fixed: By id, every other fixed variable met so far and its value.
    """

    def __init__(self, costs: Sequence[Any] = (), exposed: Sequence[Any] = ()) -> None:
        self.costs = costs
        self.variables = list(exposed)
        self.fixed: dict[int, tuple[Any, float]] = {}
        self._symbols = dict(zip(map(id, costs), range(-2, -2 - len(costs), -1), strict=True))
        self._symbols.update(zip(map(id, exposed), range(len(exposed)), strict=True))
        self._pinned = {j: _fixed_value(v) for j, v in enumerate(exposed) if v.fixed}
        self._named: dict[int, Polynomial] = {}
        self._owner: Any = None

    def expand(self, expression: Any, owner: Any) -> Polynomial:
        """The polynomial of an expression. ``owner`` is the component that errors name."""
        self._owner = owner
        result = Polynomial()
        pending: Pending = []
        self._add_terms(result, 1.0, _terms(expression), pending)
        if not pending:
            return result
        # A stack of generators in place of recursion: a loop in the user's code can nest an
        # expression thousands deep.
        stack = [(self._finish(result, pending), result)]
        answer: Any = None
        while stack:
            step, polynomial = stack[-1]
            try:
                part = step.send(answer)
            except StopIteration:
                answer = stack.pop()[1]
                continue
            polynomial, pending = Polynomial(), []
            self._add_terms(polynomial, 1.0, _terms(part), pending)
            answer = None if pending else polynomial
            if pending:
                stack.append((self._finish(polynomial, pending), polynomial))
        return result

    def first_cost(self, *parts: Polynomial) -> Any:
        """An uncertain cost that stands in one of these polynomials, or None."""
        lowest = min(min(part.all_symbols(), default=ONE) for part in parts)
        return self.costs[cost_symbol(lowest)] if lowest < ONE else None

    def _add_terms(self, out: Polynomial, scale: float, terms: Any, pending: Pending) -> None:
        """Add the plain terms of a sum and leave the rest pending. Nearly all time goes here."""
        find, monomial = self._symbols.get, nodes.MonomialTermExpression
        add_symbol, add_coefficient = out.symbols.append, out.coefficients.append
        for term in terms:
            if type(term) is monomial:
                factor, variable = term.args
                symbol = find(id(variable))
                if symbol is None:
                    symbol = self._new_column(variable)
                if symbol is None:
                    pending.append((scale * self.fixed[id(variable)][1], factor))
                elif type(factor) is float or type(factor) is int:
                    add_symbol(symbol)
                    add_coefficient(scale * factor)
                elif (cost := find(id(factor))) is not None:
                    out.first.append(cost)
                    out.second.append(symbol)
                    out.weights.append(scale)
                elif (number := self._number(factor)) is not None:
                    add_symbol(symbol)
                    add_coefficient(scale * number)
                else:
                    pending.append((scale, term))
                continue
            symbol = find(id(term))
            if symbol is None and hasattr(term, "fixed"):
                symbol = self._new_column(term)
            if symbol is not None:
                add_symbol(symbol)
                add_coefficient(scale)
            elif (number := self._number(term)) is not None:
                out.constant += scale * number
            else:
                pending.append((scale, term))

    def _new_column(self, variable: Any) -> int | None:
        if variable.fixed:
            self.fixed[id(variable)] = variable, _fixed_value(variable)
            return None
        column = self._symbols[id(variable)] = len(self.variables)
        self.variables.append(variable)
        return column

    def _number(self, node: Any) -> float | None:
        """The value of a leaf that is not a symbol, and None for anything else."""
        if not hasattr(node, "is_expression_type"):
            return float(node)
        if node.is_expression_type() or id(node) in self._symbols:
            return None
        if node.is_variable_type():
            return self.fixed[id(node)][1] if self._new_column(node) is None else None
        number = node(exception=False)
        if number is None:
            raise ModelError(
                f"Param '{node.name}' in {describe(self._owner)} has no value. Set it, or give "
                "the Param a default."
            )
        return float(number)

    def _finish(self, out: Polynomial, pending: Pending) -> Step:
        while pending:
            scale, node = pending.pop()
            if isinstance(node, nodes.SumExpression) or not hasattr(node, "args"):
                self._add_terms(out, scale, _terms(node), pending)
            elif isinstance(node, nodes.ProductExpression):
                yield from self._multiply(out, scale, node, pending)
            elif isinstance(node, nodes.NegationExpression):
                self._add_terms(out, -scale, node.args, pending)
            elif node.is_named_expression_type():
                yield from self._look_up(out, scale, node)
            else:
                yield from self._apply(out, scale, node, pending)

    def _multiply(self, out: Polynomial, scale: float, node: Any, pending: Pending) -> Step:
        for factor, other in (node.args, node.args[::-1]):
            if (number := self._number(factor)) is not None:
                self._add_terms(out, scale * number, _terms(other), pending)
                return
        left = yield node.args[0]
        right = yield node.args[1]
        if self._pinned and left.degree and right.degree:
            left, right = left.merged(self._pinned), right.merged(self._pinned)
        if not left.degree:
            out.add(scale * left.constant, right)
        elif not right.degree:
            out.add(scale * right.constant, left)
        elif left.degree == right.degree == 1:
            out.add_product(scale, left, right)
        else:
            self._nonlinear(out, scale, node, [left, right])

    def _look_up(self, out: Polynomial, scale: float, node: Any) -> Step:
        """A named Expression is expanded once, however often it is used."""
        if id(node) in self._symbols:
            self._add_terms(out, scale, (node,), [])
            return
        if id(node) not in self._named:
            if node.expr is None:
                raise ModelError(
                    f"{describe(node)} in {describe(self._owner)} is empty. Give it a value."
                )
            self._named[id(node)] = (yield node.expr).merged({})
        out.add(scale, self._named[id(node)])

    def _apply(self, out: Polynomial, scale: float, node: Any, pending: Pending) -> Step:
        """Branches, quotients, powers, and any function of constants."""
        if isinstance(node, nodes.Expr_ifExpression):
            condition = (yield node.args[0]).merged(self._pinned)
            if not condition.degree:
                self._add_terms(out, scale, [node.args[1 if condition.constant else 2]], pending)
                return
        raw = []
        for argument in node.args:
            raw.append((yield argument))
        parts = [part.merged(self._pinned) for part in raw]
        by_constant = len(parts) == 2 and not parts[1].degree
        power = parts[1].constant if by_constant and isinstance(node, nodes.PowExpression) else None
        try:
            if by_constant and isinstance(node, nodes.DivisionExpression):
                out.add(scale / parts[1].constant, raw[0])
            elif power == 1:
                out.add(scale, raw[0])
            elif power == 0 or not any(part.degree for part in parts):
                out.constant += scale * float(node._apply_operation([p.constant for p in parts]))
            elif power == 2 and parts[0].degree == 1:
                out.squares.append((scale, parts[0]))
            else:
                self._nonlinear(out, scale, node, parts)
        except (ArithmeticError, ValueError, TypeError) as error:
            raise ModelError(
                f"{excerpt(node)} in {describe(self._owner)} cannot be evaluated ({error}). "
                "Check the Params and fixed variables in it."
            ) from error

    def _nonlinear(self, out: Polynomial, scale: float, node: Any, parts: list[Polynomial]) -> None:
        """Meet a term that is no polynomial of degree two. ``parts`` are its arguments."""
        if not scale:
            return
        if (cost := self.first_cost(*parts)) is not None:
            raise ModelError(
                f"The uncertain '{cost.name}' stands in the term {excerpt(node)} of "
                f"{describe(self._owner)}. The objective must be linear in an uncertain cost, "
                "which may multiply only a linear expression. Make the whole coefficient the "
                "uncertain Param, or pass the variable as uncertain=."
            )
        raise ModelError(
            f"{describe(self._owner)} has the nonlinear term {excerpt(node)}. Write it with "
            f"linear or convex quadratic terms, or {OWN_SOLVER}."
        )


def _terms(expression: Any) -> Any:
    return expression.args if isinstance(expression, nodes.SumExpression) else (expression,)


def _fixed_value(variable: Any) -> float:
    if variable.value is None:
        raise ModelError(
            f"Var '{variable.name}' is fixed but has no value. Call fix(value) or unfix() on it."
        )
    return float(variable.value)
