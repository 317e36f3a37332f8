"""Polynomials of degree two at most in numbered symbols.

Symbols from 0 up are columns, ``ONE`` is the number 1, and those below it are uncertain costs.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

ONE = -1
MAX_TERMS = 25_000_000  # of degree two, after multiplying out


def cost_symbol(position: int) -> int:
    """The symbol of the cost at this position. The map is its own inverse."""
    return -2 - position


class Polynomial:
    """``constant + sum(coefficients * symbols) + sum(weights * first * second) + sum(w * p**2)``.

    A symbol may be listed many times. ``squares`` holds the pairs ``(w, p)`` with affine ``p``,
    which stay factored because multiplying them out squares their size.
    """

    __slots__ = ("coefficients", "constant", "first", "second", "squares", "symbols", "weights")

    def __init__(self, constant: float = 0.0) -> None:
        self.constant = constant
        self.symbols: list[int] = []
        self.coefficients: list[float] = []
        self.first: list[int] = []
        self.second: list[int] = []
        self.weights: list[float] = []
        self.squares: list[tuple[float, Polynomial]] = []

    @classmethod
    def of(cls, symbol: int, coefficient: float = 1.0) -> Polynomial:
        single = cls()
        single.symbols, single.coefficients = [symbol], [coefficient]
        return single

    @property
    def degree(self) -> int:
        return 2 if self.weights or self.squares else 1 if self.symbols else 0

    def all_symbols(self) -> Iterator[int]:
        return chain(self.symbols, self.first, self.second, *(p.symbols for _, p in self.squares))

    def add(self, scale: float, other: Polynomial) -> None:
        self.constant += scale * other.constant
        self.symbols += other.symbols
        self.coefficients += [scale * c for c in other.coefficients]
        if scale and other.degree == 2:
            self.first += other.first
            self.second += other.second
            self.weights += [scale * w for w in other.weights]
            self.squares += [(scale * w, p) for w, p in other.squares]

    def add_multiple(self, factor: Polynomial, symbol: int) -> None:
        """Add an affine polynomial times one symbol."""
        if factor.symbols:
            self.first += factor.symbols
            self.second += [symbol] * len(factor.symbols)
            self.weights += factor.coefficients
        if factor.constant:
            self.symbols.append(symbol)
            self.coefficients.append(factor.constant)

    def add_product(self, scale: float, left: Polynomial, right: Polynomial) -> None:
        """Add the product of two affine polynomials. All of it counts as a quadratic term."""
        if not scale:
            return
        symbols, coefficients = right.homogeneous()
        for symbol, coefficient in zip(*left.homogeneous(), strict=True):
            self.first += [symbol] * len(symbols)
            self.second += symbols
            self.weights += [scale * coefficient * c for c in coefficients]

    def homogeneous(self) -> tuple[list[int], list[float]]:
        """The affine terms, with the constant as the coefficient of ``ONE``."""
        if self.constant:
            return [*self.symbols, ONE], [*self.coefficients, self.constant]
        return self.symbols, self.coefficients

    def split_off(self, start: int) -> Polynomial:
        """Remove and return everything but the first ``start`` linear terms."""
        rest = Polynomial(self.constant)
        rest.symbols, rest.coefficients = self.symbols[start:], self.coefficients[start:]
        rest.first, rest.second = self.first, self.second
        rest.weights, rest.squares = self.weights, self.squares
        del self.symbols[start:], self.coefficients[start:]
        self.constant, self.first, self.second, self.weights, self.squares = 0.0, [], [], [], []
        return rest

    def merged(self, known: dict[int, float]) -> Polynomial:
        """A copy with each linear symbol listed once at most, and the ``known`` ones replaced."""
        merged = Polynomial(self.constant)
        sums: dict[int, float] = {}
        for symbol, coefficient in zip(self.symbols, self.coefficients, strict=True):
            if symbol in known:
                merged.constant += coefficient * known[symbol]
            else:
                sums[symbol] = sums.get(symbol, 0.0) + coefficient
        merged.symbols = [symbol for symbol, total in sums.items() if total]
        merged.coefficients = list(filter(None, sums.values()))
        merged.first, merged.second = self.first, self.second
        merged.weights, merged.squares = self.weights, self.squares
        return merged
