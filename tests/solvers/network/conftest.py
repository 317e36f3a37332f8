import pytest


@pytest.fixture(autouse=True, scope="module")
def flows_of_any_size():
    """Small flows normally go to HiGHS, which would leave the network simplex method untested."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("debias_solvers.engines.network.flow.FEWEST_ARCS", 0)
        yield
