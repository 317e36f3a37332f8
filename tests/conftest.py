import pytest


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working directory, and figures that open no window."""
    from matplotlib import pyplot as plt

    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield tmp_path
    plt.close("all")
