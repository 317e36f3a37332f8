import dataclasses
import html.parser
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from debias_opt.results import Candidate, Result, Stats
from debias_solvers.errors import DebiasError

AWKWARD = r"<b>bold</b> & $\nosuchcommand$"
ALONE = (Candidate("Shrink(1)", 7.0, 12.0, 1.0, 0.2, True),)  # the baseline has no row


class Decision:
    loaded = False

    def values(self):
        return {"x": np.ones(2)}

    def load(self):
        self.loaded = True


def make(**changes):
    fields = {
        "value": 12.0,
        "in_sample": 7.0,
        "stderr": 1.5,
        "x": np.array([1.0, 0.0]),
        "policy": "SAA()",
        "method": "JointStein()",
        "stats": Stats("path", 3, 0.1),
        "maximize": False,
        "decision": Decision(),
        "shares": lambda: pd.Series({"a": 1.0, "b": 4.5, "c": -0.5}),
    }
    return Result(**fields | changes)


def selection(gain=2.0, gain_stderr=0.5, selected=True, name="Shrink(1)", **changes):
    candidates = (
        Candidate("SAA()", 5.0, 13.5, 0.0, 0.0, not selected),
        Candidate(name, 7.0, 13.5 - gain, gain, gain_stderr, selected),
    )
    return make(**{"candidates": candidates, "baseline": "SAA()"} | changes)


def test_interval_is_normal():
    assert make().interval() == pytest.approx((12 - 1.5 * 1.959964, 12 + 1.5 * 1.959964))
    assert make().interval(0.6826895) == pytest.approx((10.5, 13.5))


@pytest.mark.parametrize("level", [0, 1, 95, "0.9", None, np.nan])
def test_bad_level(level):
    with pytest.raises(DebiasError, match="between 0 and 1"):
        make().interval(level)


def test_what_a_method_lacks_is_refused_but_still_prints():
    result = make(stderr=None, shares=None)
    with pytest.raises(DebiasError, match="no standard error"):
        result.interval()
    with pytest.raises(DebiasError, match="does not split"):
        _ = result.contributions
    assert "12.0" in str(result) and "interval" not in str(result)


@pytest.mark.parametrize("x", [np.array([1.0, 0.0]), pd.Series([1.0, 0.0])])
def test_immutable(x):
    original = selection(x=x)
    for result in original, pickle.loads(pickle.dumps(original)):
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.x = None
        for array in result.x, result.values["x"]:
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 5.0
        table, influence = result.table, result.influence
        table.iloc[0, 0] = influence.iloc[0] = 99.0
        assert (result.x[0], result.table.iloc[0, 0], result.influence.iloc[0]) == (1, 5, 1)


def test_load():
    result = make()
    result.load()
    assert result.decision.loaded


def test_table():
    assert make().table is None
    assert selection().table.loc["Shrink(1)"].to_dict() == {
        "in_sample": 7.0,
        "value": 11.5,
        "gain": 2.0,
        "gain_stderr": 0.5,
        "selected": True,
    }


def test_contributions_put_flattery_first_in_either_sense():
    assert list(make().contributions.items()) == [("b", 4.5), ("a", 1.0), ("c", -0.5)]
    assert list(make(maximize=True).contributions.items()) == [("c", 0.5), ("a", -1), ("b", -4.5)]
    assert list(make().influence.index) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("result", "says", "alike"),
    [
        (selection(), "gains an estimated 2.0 on the plain solution (standard error 0.5)", False),
        (selection(gain=0.3), "gains an estimated 0.3", True),
        (selection(gain=-0.3), "loses an estimated 0.3", True),
        (selection(gain=0.3, selected=False), "the plain solution stays", True),
        (selection(gain=-3, selected=False), "No candidate is clearly better", False),
        (selection(gain_stderr=np.nan), "2.0 on the plain solution.", False),
        (selection(baseline="ridge"), "gains an estimated 2.0 on ridge", False),
        (selection(gain=0.0, gain_stderr=0.0), "the choice from the plain solution", True),
        (make(candidates=ALONE, baseline="SAA()"), "1.0 on the plain solution", False),
        (make(notes=("Costs were clipped.",)), "Costs were clipped.", False),
        (make(), "12.0 (95% interval 9.1 to 14.9)", False),
        (make(value=1e6 + 0.5, in_sample=1e6, stderr=0.25), "1,000,000.50", False),
        (make(value=1.2e-9, in_sample=7e-10, stderr=1.5e-10), "1.20e-09", False),
        (make(value=0.0, in_sample=0.0, stderr=0.0), "truth: 0", False),
    ],
    ids=range(14),
)
def test_summary(result, says, alike):
    text = " ".join(str(result).split())
    assert says in text
    assert ("cannot tell" in text) == alike
    assert repr(result) == str(result)


def test_html_keeps_user_text_as_text():
    tags, texts = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = texts.append
    parser.feed(selection(name=AWKWARD, notes=(AWKWARD,), method=AWKWARD)._repr_html_())
    assert "b" not in tags
    assert texts.count(AWKWARD) == 4


@pytest.mark.parametrize(
    ("result", "claimed"),
    [(selection(name=AWKWARD), [5, 7]), (make(policy=AWKWARD), [7])],
    ids=["selection", "single"],
)
def test_plot(result, claimed):
    figure = Figure()
    ax = result.plot(figure.subplots())
    figure.draw_without_rendering()  # fails if the name is read as mathematics
    assert ax.get_yticklabels()[-1].get_text() == AWKWARD
    assert list(ax.lines[0].get_xdata()) == claimed
    (bar,) = ax.containers[0].lines[2][0].get_segments()
    assert bar[:, 0] == pytest.approx(result.interval())
    assert bar[0, 1] == len(claimed) - 1


@pytest.mark.parametrize(("maximize", "expected"), [(False, 13), (True, 11)])
def test_plot_marks_a_baseline_that_is_no_candidate(maximize, expected):
    figure = Figure()
    ax = make(candidates=ALONE, baseline=AWKWARD[-16:], maximize=maximize).plot(figure.subplots())
    figure.draw_without_rendering()
    (line,) = (line for line in ax.lines if AWKWARD[-16:] in line.get_label())
    assert line.get_xdata()[0] == expected
