"""Branch and bound over a model of hinges whose shared columns include integers."""

from __future__ import annotations

import heapq
from itertools import count

import numpy as np

from debias_opt.influence.kinks.kinked import BATCH_ENTRIES, Kinked
from debias_opt.influence.kinks.pivoting import Corner
from debias_opt.influence.kinks.working_set import Solved
from debias_solvers.arrays import Floats

WHOLE = 1e-9  # the distance from an integer that counts as none
ROOM = 1e-8  # by which a constraint may be broken, as a share of its terms
LARGEST = 1e15  # beyond it, every number is whole
WAVE = 32  # nodes that are solved together
# Each node saves more against a general solver, the more terms there are. So the search may take
# a node for each term, within these limits. Longer ones need that solver's cuts.
NODES = 200, 4_000


class Branching(Kinked):
    """Every search starts cold. After one has been given up, no other is tried."""

    shares_refits = False
    _given_up = False

    def columns(self, z: Floats) -> Floats:
        x, hinges = self.hinges.lift(z), self.hinges
        whole = hinges.shared[hinges.integer]
        x[whole] = np.round(x[whole]) + 0.0
        return x

    def _optimise(self, weights: Floats, start: Corner, tilt: Floats | float = 1.0) -> Solved:
        solved = Solved.failed(self._cold.take(np.zeros(len(weights), dtype=int)))
        for k, each in enumerate(weights * tilt):
            if self._given_up or (best := self._search(each)) is None:
                self._given_up = True
                break
            solved.put(np.array([k]), best._replace(tied=~best.feasible))
        return solved

    def _search(self, weights: Floats) -> Solved | None:
        """Lowest bound first. A node holds the offsets of the integer columns' bounds."""
        hinges, objective = self.hinges, self._solver.objective(weights[None])
        unit, size = hinges.unit[hinges.integer], len(hinges.integer)
        bounds, serial = slice(-2 * size - 1, -1), count()
        nodes = [(-np.inf, next(serial), hinges.offset[bounds], self._cold)]
        best, cutoff, broken, left = None, np.inf, np.inf, np.clip(hinges.first_rule, *NODES)
        most = min(WAVE, BATCH_ENTRIES // self._entries + 1)
        while nodes and nodes[0][0] < cutoff:
            wave = [heapq.heappop(nodes) for _ in range(min(most, len(nodes)))]
            wave = [node for node in wave if node[0] < cutoff]
            offset = np.tile(hinges.offset, (len(wave), 1))
            offset[:, bounds] = [node[2] for node in wave]
            start = Corner(*map(np.concatenate, zip(*(node[3] for node in wave), strict=True)))
            solved = self._solver.solve(objective.take([0] * len(wave)), start, offset)
            if (left := left - len(wave)) < 0 or not solved.optimal.all():
                return None
            # A node that breaks a constraint has a bound too: its price is part of the value.
            for k in np.argsort(solved.value):
                if (value := solved.value[k]) >= cutoff:
                    break
                x = unit * solved.corner.z[k, hinges.integer]
                distances = abs(x - np.round(x)) - WHOLE * np.maximum(abs(x), 1)
                if not solved.feasible[k]:
                    broken = min(broken, value)
                elif distances[j := distances.argmax()] <= 0:
                    best, cutoff = solved.take(np.array([k])), value - 1e-12 * abs(value)
                else:
                    for row, limit in ((j, np.floor(x[j])), (size + j, -np.ceil(x[j]))):
                        child = offset[k, bounds].copy()
                        child[row] = limit / unit[j]
                        heapq.heappush(nodes, (value, next(serial), child, solved.corner.take([k])))
        return best if best and cutoff <= broken and self._holds(best.corner.z[0]) else None

    def _holds(self, z: Floats) -> bool:
        """Rounding may break a row with a huge coefficient, and an idle bound may have bound."""
        hinges, z = self.hinges, z.copy()
        unit, rule = hinges.unit[hinges.integer], hinges.first_rule
        whole = np.round(unit * z[hinges.integer])
        z[hinges.integer] = whole / unit
        rounding = abs(np.delete(z, hinges.integer)).max(initial=0)
        room = ROOM * (abs(hinges.matrix[rule:]) @ abs(z) + rounding)
        return bool(abs(whole).max() < LARGEST and (hinges.gaps(z)[rule:] <= room).all())
