"""A result in plain words, as text and as HTML."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from debias_opt.results import Candidate, Result

CLEAR = 1.96  # standard errors that set two candidates apart
WIDTH = 88


def as_text(result: Result) -> str:
    figures = [f"{label + ':':<27}{text}" for label, text in _figures(result)]
    return "\n".join([*figures, *(textwrap.fill(line, WIDTH) for line in _sentences(result))])


def as_html(result: Result) -> str:
    parts = [_table([[label, text] for label, text in _figures(result)])]
    parts += [f"<p>{html.escape(line)}</p>" for line in _sentences(result)]
    if result.candidates:
        number = _formatter(result)
        rows = [
            [
                c.name,
                *map(number, (c.in_sample, c.value, c.gain, c.gain_stderr)),
                "selected" if c.selected else "",
            ]
            for c in result.candidates
        ]
        table = _table(rows, ("candidate", "in_sample", "value", "gain", "gain_stderr", ""))
        parts.append(f"<details><summary>All candidates</summary>{table}</details>")
    # The classes keep Jupyter from typesetting whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(rows: list[list[str]], header: tuple[str, ...] = ()) -> str:
    def line(cells: list[str] | tuple[str, ...], tag: str) -> str:
        inner = (f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(inner)}</tr>" if cells else ""

    return f"<table>{line(header, 'th')}{''.join(line(row, 'td') for row in rows)}</table>"


def _formatter(result: Result) -> Callable[[float], str]:
    """Round to two digits of the uncertainty, so a large certain term hides no difference."""
    size = max(abs(result.value), abs(result.in_sample))
    spreads = result.stderr or 0, abs(result.value - result.in_sample)
    spread = next((s for s in spreads if 1e-10 * size < s < math.inf), size / 1000)
    last = math.floor(math.log10(spread)) - 1 if 0 < spread < math.inf else 0

    def number(value: float) -> str:
        if not math.isfinite(value):
            return "n/a"
        if -7 < last < 10:
            return f"{value:z,.{max(-last, 0)}f}"
        digits = math.floor(math.log10(abs(value))) - last if value else 0
        return f"{value:.{max(digits, 0)}e}"

    return number


def _figures(result: Result) -> list[tuple[str, str]]:
    number = _formatter(result)
    estimate = number(result.value)
    if result.stderr:
        low, high = map(number, result.interval())
        estimate += f" (95% interval {low} to {high})"
    chosen = next((c.name for c in result.candidates if c.selected), None)
    policy = ("Policy", str(result.policy))
    return [
        ("The solver would claim", number(result.in_sample)),
        ("Our estimate of the truth", estimate),
        policy if chosen is None else (f"Chosen among {len(result.candidates)}", chosen),
        ("Scored by", str(result.method)),
    ]


def _sentences(result: Result) -> list[str]:
    return [*_comparison(result), *result.notes]


def _is_clear(candidate: Candidate) -> bool:
    return abs(candidate.gain) > CLEAR * candidate.gain_stderr


def baseline_name(result: Result) -> str:
    return "the plain solution" if result.baseline == "SAA()" else str(result.baseline)


def _comparison(result: Result) -> list[str]:
    chosen = next((c for c in result.candidates if c.selected), None)
    others = [c for c in result.candidates if c.name != result.baseline]
    if chosen is None or result.baseline is None or not others:
        return []
    number, baseline = _formatter(result), baseline_name(result)
    alike = all(math.isfinite(c.gain_stderr) and not _is_clear(c) for c in others)
    if chosen.name == result.baseline:
        if alike:
            return [f"The data cannot tell the candidates apart, so {baseline} stays."]
        if any(c.gain > 0 and _is_clear(c) for c in others):
            return [f"The choice stays with {baseline}, although another candidate scores better."]
        return [f"No candidate is clearly better than {baseline}, so it stays."]
    if chosen.gain == 0:
        return [f"The data cannot tell the choice from {baseline}."]
    verb = "gains" if chosen.gain > 0 else "loses"
    sentence = f"The choice {verb} an estimated {number(abs(chosen.gain))} on {baseline}"
    if not math.isfinite(chosen.gain_stderr):
        return [f"{sentence}."]
    sentence += f" (standard error {number(chosen.gain_stderr)})."
    if not _is_clear(chosen):
        sentence += f" The data cannot tell {'the candidates' if alike else 'the two'} apart."
    return [sentence]
