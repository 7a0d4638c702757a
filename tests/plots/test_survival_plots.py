import numpy as np
import pytest
from support import close, read

import leanfit as lf


@pytest.fixture(scope="module")
def fit():
    return lf.fit_glm("Surv(time, status) ~ age + ph.karno", read("lung"), family="cox")


def test_survival_plot_draws_the_predicted_curves(fit):
    new = read("lung").head(2)
    lines = fit.plot("survival", new=new).lines
    close([line.get_ydata() for line in lines], fit.predict_survival(new, lines[0].get_xdata()))
    low, median, high = (line.get_ydata() for line in fit.plot("survival").lines)
    assert (low >= median).all() and (median >= high).all()


def test_survival_plot_has_a_curve_for_each_stratum():
    fit = lf.fit_glm("Surv(time, status) ~ age + strata(sex)", read("lung"), family="cox")
    assert [text.get_text() for text in fit.plot("survival").get_legend().texts] == ["1", "2"]


def test_residual_plot_draws_the_martingale_residuals(fit):
    points = np.vstack([c.get_offsets() for c in fit.plot(residuals="martingale").collections[:2]])
    close(np.sort(points[:, 1]), np.sort(fit.residuals.dropna()))


def test_schoenfeld_residuals_average_to_the_coefficients(fit):
    panels = fit.plot("schoenfeld")
    close([panel.collections[0].get_offsets()[:, 1].mean() for panel in panels], fit.coef[1:], 1e-6)
    p_value = fit.check_proportional_hazards().loc["ph.karno", "p_value"]
    assert panels[1].get_title("left") == f"ph.karno, p = {p_value:.2g}"
