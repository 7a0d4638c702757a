"""Cox's partial likelihood and Harrell's concordance by their definitions, in O(n²)."""

import numpy as np
import pandas as pd
from scipy import special


def simulate_survival(n=80, p=4, seed=0, has_ties=True, has_delay=False, stratum_count=1):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) + 0.5 * rng.standard_normal((n, 1))
    stop = 5 * rng.exponential(np.exp(-0.8 * X[:, 0] + 0.5 * X[:, 1]))
    stop = np.ceil(stop) if has_ties else stop
    return pd.DataFrame(X, columns=[f"x{j}" for j in range(p)]).assign(
        start=has_delay * np.floor(0.8 * stop * rng.random(n)),
        stop=stop,
        event=rng.random(n) < 0.7,
        site=rng.integers(stratum_count, size=n),
        w=rng.choice([0.5, 1, 2], n),
        shift=rng.standard_normal(n) / 3,
    )


def iterate_denominators(data, weights, ties):
    """Each denominator's weight, and the share of each row in it."""
    start, stop, event, site = (
        data[name].to_numpy() for name in ("start", "stop", "event", "site")
    )
    for stratum, time in set(zip(site[event], stop[event], strict=True)):
        is_at_risk = (site == stratum) & (start < time) & (time <= stop)
        is_tied = is_at_risk & event & (stop == time)
        count = is_tied.sum() if ties == "efron" else 1
        for k in range(count):
            yield weights[is_tied].sum() / count, is_at_risk - k / count * is_tied


def compute_loss_and_gradient(data, eta, weights, ties="efron"):
    """Minus the log partial likelihood, and minus its derivative in `eta`."""
    gradient = weights * data["event"].to_numpy()
    loss = -gradient @ eta
    for weight, shares in iterate_denominators(data, weights, ties):
        with np.errstate(divide="ignore"):
            log_risks = eta + np.log(weights * shares)
        loss += weight * special.logsumexp(log_risks)
        gradient -= weight * special.softmax(log_risks)
    return loss, gradient


def compute_concordance(data, eta, weights):
    start, stop, event, site = (
        data[name].to_numpy() for name in ("start", "stop", "event", "site")
    )
    time = stop[:, None]
    is_later = (stop > time) | ((stop == time) & ~event)
    pairs = np.outer(weights * event, weights) * (
        is_later & (start < time) & (site == site[:, None])
    )
    return (pairs * (1 + np.sign(eta[:, None] - eta)) / 2).sum() / pairs.sum()
