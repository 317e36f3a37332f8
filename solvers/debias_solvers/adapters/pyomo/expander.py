"""Expands Pyomo expressions into polynomials.

Pyomo's own readers fold mutable Params and fixed variables into numbers, or else build a new
expression for each coefficient. Here an uncertain cost is a symbol like any variable, so one pass
gives the exposure, and finds a cost in a constraint.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

from pyomo.core.expr import numeric_expr as nodes

from debias_solvers.adapters.pyomo.components import describe
from debias_solvers.adapters.pyomo.leaves import Leaves
from debias_solvers.adapters.pyomo.polynomials import MAX_TERMS, ONE, Polynomial
from debias_solvers.adapters.pyomo.refusals import excerpt, nonlinear, nonlinear_in_cost, too_long
from debias_solvers.errors import ModelError

Pending = list[tuple[float, Any]]  # weighted expressions that are still to be added
Step = Generator[Any, Polynomial, None]  # yields an expression and is sent its polynomial


class Expander(Leaves):
    """Reads the expressions of one model. ``owner`` is always the component that errors name."""

    def __init__(self, costs: Sequence[Any] = (), exposed: Sequence[Any] = ()) -> None:
        super().__init__(costs, exposed)
        self._met: set[int] = set()
        self._named: dict[int, Polynomial] = {}

    def expand(self, expression: Any, owner: Any) -> Polynomial:
        result = Polynomial()
        self.add(result, expression, owner)
        return result

    def add(self, out: Polynomial, expression: Any, owner: Any) -> None:
        """Append an expression's terms to ``out``."""
        self._owner = owner
        try:
            if pending := self._add_plain(out, 1.0, expression):
                self._run(self._finish(out, pending), out)
        except (TypeError, ValueError, OverflowError) as error:
            raise ModelError(
                f"{describe(owner)} holds something that is not a real number ({error}). Check "
                "the Params in it."
            ) from error

    def _run(self, first: Step, out: Polynomial) -> None:
        """Generators stand in for recursion, since a loop can nest an expression thousands deep."""
        stack = [(first, out)]
        answer: Any = None
        while stack:
            try:
                part = stack[-1][0].send(answer)
            except StopIteration:
                answer = stack.pop()[1]
                continue
            answer = Polynomial()
            if pending := self._add_plain(answer, 1.0, part):
                stack.append((self._finish(answer, pending), answer))
                answer = None

    def _add_plain(self, out: Polynomial, scale: float, expression: Any) -> Pending:
        """Add the terms that need no multiplying out, and return the rest. Most time goes here."""
        find, monomial = self._symbols.get, nodes.MonomialTermExpression
        add_symbol, add_coefficient = out.symbols.append, out.coefficients.append
        pending: Pending = []
        sums = [(scale, _terms(expression))]
        while sums:
            scale, terms = sums.pop()
            for term in terms:
                if type(term) is monomial:
                    factor, variable = term.args
                    symbol = find(id(variable))
                    if symbol is None and (symbol := self._meet(variable)) is None:
                        sums.append((scale * self._numbers[id(variable)], (factor,)))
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
                    elif self._add_plain(coefficient := Polynomial(), scale, factor):
                        pending.append((scale, term))
                    else:
                        out.add_multiple(coefficient, symbol)
                elif (symbol := find(id(term))) is not None:
                    add_symbol(symbol)
                    add_coefficient(scale)
                elif hasattr(term, "args"):
                    if (inner := self._as_sum(scale, term)) is not None:
                        sums.append(inner)
                    elif not self._add_pair(out, scale, term):
                        pending.append((scale, term))
                elif (number := self._number(term)) is not None:
                    out.constant += scale * number
                else:
                    add_symbol(self._symbols[id(term)])
                    add_coefficient(scale)
        return pending

    def _as_sum(self, scale: float, node: Any) -> tuple[float, Any] | None:
        """``scale * node`` as a number times a sum of terms, if one look shows it to be that."""
        if isinstance(node, nodes.SumExpression):
            return scale, node.args
        if isinstance(node, nodes.NegationExpression):
            return -scale, node.args
        if isinstance(node, nodes.ProductExpression):
            left, right = node.args
            if (number := self._number(left)) is not None:
                return scale * number, (right,)
            if (number := self._number(right)) is not None:
                return scale * number, (left,)
        elif isinstance(node, nodes.DivisionExpression) and (number := self._number(node.args[1])):
            return scale / number, node.args[:1]
        elif node.is_named_expression_type() and id(node) not in self._met:
            self._met.add(id(node))  # most are used once, and are not worth keeping
            return None if node.args[0] is None else (scale, node.args)
        return None

    def _add_pair(self, out: Polynomial, scale: float, node: Any) -> bool:
        """Add ``x**2``, ``x * y`` or ``2 * x * y``, of which risk terms have very many."""
        if type(node) is nodes.PowExpression and type(node.args[1]) is int and node.args[1] == 2:
            left = right = node.args[0]
        elif type(node) is nodes.ProductExpression:
            left, right = node.args
            if type(left) is nodes.MonomialTermExpression and (
                factor := self._number(left.args[0])
            ):
                scale, left = scale * factor, left.args[1]
        else:
            return False
        if self._pinned or not scale or self._number(left) is not None:
            return False
        first, second = self._symbols.get(id(left), ONE), self._symbols.get(id(right), ONE)
        if first <= ONE or second <= ONE:
            return False
        out.first.append(first)
        out.second.append(second)
        out.weights.append(scale)
        return True

    def _finish(self, out: Polynomial, pending: Pending) -> Step:
        while pending:
            scale, node = pending.pop()
            if isinstance(node, nodes.ProductExpression):
                yield from self._multiply(out, scale, node)
            elif node.is_named_expression_type():
                yield from self._look_up(out, scale, node)
            else:
                yield from self._apply(out, scale, node, pending)

    def _multiply(self, out: Polynomial, scale: float, node: Any) -> Step:
        left = yield node.args[0]
        right = yield node.args[1]
        may_shrink = self._pinned or 0 in left.coefficients or 0 in right.coefficients
        if may_shrink and left.degree and right.degree:
            left, right = left.merged(self._pinned), right.merged(self._pinned)
        if not left.degree:
            out.add(scale * left.constant, right)
        elif not right.degree:
            out.add(scale * right.constant, left)
        elif left.degree == 2 or right.degree == 2:
            self._nonlinear(out, scale, node, [left, right])
        elif len(out.weights) + len(left.symbols) * len(right.symbols) > MAX_TERMS:
            raise too_long(self._owner)
        else:
            out.add_product(scale, left, right)

    def _look_up(self, out: Polynomial, scale: float, node: Any) -> Step:
        """A named Expression is expanded twice at most, however often it is used."""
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
                pending += self._add_plain(out, scale, node.args[1 if condition.constant else 2])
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
                out.squares += [(scale, parts[0])] if scale else []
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
        cost = self.first_cost(*parts)
        if cost is None:
            raise nonlinear(node, self._owner)
        raise nonlinear_in_cost(cost, node, self._owner)


def _terms(expression: Any) -> Any:
    return expression.args if isinstance(expression, nodes.SumExpression) else (expression,)
