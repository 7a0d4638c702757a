from support import regression

import leanfit as lf


def test_bootstrap_at_fixed_lam_keeps_strong_predictors():
    """One tiny initial coefficient sets the scale of λ, so each draw must keep the Fit's scale."""
    X, y = regression(150, 12)
    y -= (lf.ols(X, y).coef["x11"] - 1e-4) * X[:, 11]
    fit = lf.adaptive_lasso(X, y, init="ols", gamma=2, cv=5).select("1se")
    draws = fit.bootstrap(60, reselect=False)
    assert (draws.selection_frequency[["x0", "x1"]] == 1).all()
    assert draws.coefs["x0"].std() < 0.2
