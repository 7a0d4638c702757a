import pytest


@pytest.fixture(autouse=True)
def skip_rendering(monkeypatch):
    """Plots are still built, but only a module's own fixtures spend time on their pixels."""
    target = "matplotlib.backends.backend_agg.FigureCanvasAgg.print_png"
    monkeypatch.setattr(target, lambda *_, **__: None)
