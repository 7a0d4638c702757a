"""Brute-force reference implementations of the subset searches, and random test designs."""

from itertools import combinations

import numpy as np
import pandas as pd


def simulate_ar1(n, p, rho=0.5, effects=3, noise=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    for j in range(1, p):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X, X[:, rng.permutation(p)[:effects]].sum(axis=1) + noise * rng.standard_normal(n)


def make_random_design(seed):
    """A formula, data and options that mix factors, interactions, weights and collinearity."""
    rng = np.random.default_rng(seed)
    n, p = rng.choice([9, 25, 60, 60]), rng.integers(3, 8)
    X, y = simulate_ar1(
        n, p, rng.choice([0, 0.5, 0.95]), rng.integers(4), rng.choice([0.01, 1, 3]), seed
    )
    data = pd.DataFrame(X, columns=list("abcdefg"[:p])).assign(y=y)
    data["s"] = rng.permutation(np.resize(list("pqr"), n))
    data["t"] = rng.permutation(np.resize(list("uvwx"), n))
    data["y"] += rng.normal() * (data["s"] == "q") + rng.normal() * data["a"] * data["b"]
    data["copy"], data["sum"] = 3 * data["b"], data["a"] - data["c"]
    extras = [["s"], ["t"], ["copy"], ["sum"], ["a:b"], ["a:c"], ["s", "a:s"]]
    terms = list(data.columns[:p])
    for choice in rng.permutation(len(extras))[: rng.integers(4)]:
        terms += [term for term in extras[choice] if term not in terms]
    options = {
        "by": "column" if len(terms) < 8 and rng.random() < 0.3 else "term",
        "weights": rng.uniform(0.2, 3, n) if rng.random() < 0.3 else None,
        "force_in": [str(rng.choice(terms))] if rng.random() < 0.3 else [],
        "max_size": int(rng.integers(5, 8)) if rng.random() < 0.3 else None,
    }
    return "y ~ " + " + ".join(rng.permutation(terms)), data, options


class BruteForceSearch:
    """A model is a sorted tuple of term indices."""

    def __init__(self, design, by="term", force_in=()):
        layout, sample = design.layout, design.sample
        by_term = by == "term"
        self.labels = layout.terms if by_term else layout.columns
        self.term_indices = layout.term_indices if by_term else np.arange(len(layout.columns))
        self.parents = layout.parents if by_term else {}
        forced = {
            int(t) for name in force_in for t in self.term_indices[layout.find_columns("", name)]
        }
        self.forced = forced.union(*(self.parents.get(term, ()) for term in forced))
        sqrt_weights = np.sqrt(sample.data.weights)
        self.X = (
            np.column_stack([np.ones(len(sqrt_weights)), sample.data.X]) * sqrt_weights[:, None]
        )
        self.y = sample.data.y * sqrt_weights

    def get_columns(self, model):
        return np.append(0, 1 + np.flatnonzero(np.isin(self.term_indices, model)))

    def get_labels(self, model):
        return tuple(self.labels[term] for term in model)

    def get_tie_key(self, model):
        return sorted((len(name), name) for name in self.get_labels(model))

    def get_required_terms(self, model):
        return self.forced.union(model, *(self.parents.get(term, ()) for term in model))

    def is_feasible(self, model):
        return self.get_required_terms(model) == set(model)

    def fit_model(self, model):
        """The rank besides the intercept, the RSS, and the coefficients."""
        X = self.X[:, self.get_columns(model)]
        coefs, _, rank, _ = np.linalg.lstsq(X, self.y, rcond=1e-11)
        return rank - 1, np.sum((self.y - X @ coefs) ** 2) * (rank < len(X)), coefs

    def compute_coefs(self, model):
        coefs = np.zeros(self.X.shape[1])
        coefs[self.get_columns(model)] = self.fit_model(model)[2]
        return coefs

    def find_best_models(self, nbest, max_size=None):
        """(size, RSS, model) for the best models with independent columns."""
        terms, by_size = range(len(self.labels)), {}
        for count in range(len(terms) + 1):
            for model in filter(self.is_feasible, combinations(terms, count)):
                size, rss, _ = self.fit_model(model)
                if size == len(self.get_columns(model)) - 1 and size <= (max_size or size):
                    by_size.setdefault(size, []).append((size, rss, model))
        rows = []
        for size in sorted(by_size):
            values = np.array([rss for _, rss, _ in by_size[size]])
            rows += sorted(
                by_size[size],
                key=lambda row: (np.sum(values < row[1] * (1 - 1e-10)), self.get_tie_key(row[2])),
            )[:nbest]
        return rows

    def run_stepwise(self, direction, penalty, max_size=None):
        """The models that a stepwise search visits; `penalty` is 2 for AIC."""
        terms, n = set(range(len(self.labels))), len(self.y)

        def compute_score(model):
            size, rss, _ = self.fit_model(model)
            return round(n * np.log(max(rss, 1e-30)) + penalty * size, 7)

        visited = [tuple(sorted(terms if direction == "backward" else self.forced))]
        while True:
            model = set(visited[-1])
            size = self.fit_model(visited[-1])[0]
            movable = {"forward": terms - model, "backward": model, "both": terms}[direction]
            # A main effect that adds no rank does not block its interactions.
            redundant = {
                term for term in terms - model if self.fit_model((*model, term))[0] == size
            }
            options = [tuple(sorted(model ^ {term})) for term in movable]
            options = [m for m in options if self.get_required_terms(m) <= redundant.union(m)]
            size_limit = min(max_size or n, n - 1 - (direction == "both"))
            if direction != "backward":
                options = [m for m in options if size != self.fit_model(m)[0] <= size_limit]
            best = min(options, key=lambda m: (compute_score(m), self.get_tie_key(m)), default=None)
            if best is None or (
                direction == "both" and compute_score(best) >= compute_score(visited[-1])
            ):
                return visited
            visited.append(best)
