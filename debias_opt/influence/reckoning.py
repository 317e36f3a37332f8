"""Which terms of an objective count toward its value, and whether two values can be compared."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isclose
from typing import TYPE_CHECKING

from debias_solvers.errors import DataError

if TYPE_CHECKING:
    from debias_solvers.adapters.loss.model import LossModel

ALIKE = 5e-3  # as near as the weights on a loss are read


@dataclass(frozen=True)
class Reckoning:
    """What a value is made of. The defaults are those of a score.

    Attributes:
        scale: What the objective multiplies the mean loss by.
        size: The sum of the sizes of the numbers in the scaled loss, which tells losses apart.
        pure: Whether the value has no term but the loss.
        guessed: The same sum for the nonlinear terms that were only presumed to be real costs.
    """

    scale: float = 1.0
    size: float | None = None
    pure: bool = True
    guessed: float | None = None

    @property
    def unit(self) -> float:
        """The value for each unit of the mean loss, where that is all of it."""
        return self.scale if self.pure else 1.0

    def differs_in_units(self, first: Reckoning, name: str, observations: int) -> bool:
        """Whether the two values compare only after division by ``unit``. It raises if never."""
        ratio = self.scale / first.scale
        summed = isclose(max(ratio, 1 / ratio), observations)
        sizes = self.size / first.size if self.size and first.size else None
        same = sizes is not None and isclose(sizes, 1)
        if same or isclose(ratio, 1, rel_tol=ALIKE):
            if same and self._guesses_otherwise(first):
                raise DataError(
                    f"Candidate {name!r} and the first differ in a term outside loss. Pass "
                    "penalty=True to each if it only regularises the fit, or penalty=False if it "
                    "is a real cost."
                )
            return False
        if self.pure and first.pure:
            return summed or sizes is not None
        if summed or (sizes and isclose(sizes, ratio)):
            raise DataError(
                f"Candidate {name!r} weights its loss {ratio:.4g} times as much as the first, as "
                "when one sums its loss, so their values are not comparable. Give all the same "
                "objective, or the same score=."
            )
        return False

    def _guesses_otherwise(self, other: Reckoning) -> bool:
        if self.guessed is None or other.guessed is None:
            return False
        return not isclose(self.guessed, other.guessed)


def counted(
    model: LossModel, penalty: bool | None, predicts: bool
) -> tuple[LossModel, Reckoning, tuple[str, ...]]:
    """Settle which terms outside the loss count toward the value, and say so if it is a guess.

    ``predicts`` says that the model is a regression or a classifier, which has no real costs.
    """
    outside, nothing = model.certain + model.penalty, model.certain.zero(model.form.n_columns)
    if penalty or (penalty is None and predicts):
        constant = 0.0 if penalty else outside.constant
        model = replace(model, certain=replace(nothing, constant=constant), penalty=outside)
    elif penalty is not None:
        model = replace(model, certain=outside, penalty=nothing)
    certain, curves = model.certain, model.curves
    nonlinear = float(abs(certain.matrix).sum() + abs(certain.linear[model.variable < 0]).sum())
    reckoning = Reckoning(
        model.scale,
        float(sum(abs(part).sum() for part in (curves.linear.data, curves.loading.data))),
        not (nonlinear or certain.linear.any() or certain.constant),
        nonlinear if penalty is None else None,
    )
    notes: tuple[str, ...] = ()
    if penalty is None and (model.penalty.linear.any() or model.penalty.matrix.count_nonzero()):
        notes = (
            "The objective's norm penalty is left out of these figures. If it is a real cost, pass "
            "penalty=False.",
        )
    elif reckoning.guessed:
        notes = (
            "The objective's nonlinear terms outside loss count as real costs, known exactly. If "
            "they only regularise the fit, pass penalty=True.",
        )
    return model, reckoning, notes
