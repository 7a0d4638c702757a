import dask.dataframe as dd
import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import hadamard
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from support import as_table, close, plain_loop, regression

import leanfit as lf

parametrize_shapes = pytest.mark.parametrize("shape", [(50, 8), (15, 40)])


@parametrize_shapes
@pytest.mark.parametrize("standardize", [True, False])
def test_pcr_is_least_squares_on_principal_components(shape, standardize):
    X, y = regression(*shape)
    Z = X / X.std(axis=0) if standardize else X
    path, pca = lf.pcr(X, y, max_components=4, standardize=standardize), PCA(4).fit(Z)
    close(path.scores, pca.transform(Z))
    close(path.loadings, pca.components_.T)
    close(path.variance_explained, pca.explained_variance_ratio_)
    close(path.select(components=4).predict(X), lf.ols(path.scores, y).predict(path.scores))


@parametrize_shapes
def test_pls_agrees_with_nipals(shape):
    X, y = regression(*shape)
    path, reference = (
        lf.pls(X, y, max_components=4, standardize=False),
        PLSRegression(4, scale=False).fit(X, y),
    )
    close(path.select(components=4).coef[1:], reference.coef_[0])
    close(path.scores.abs(), np.abs(reference.x_scores_))
    close(path.loadings.abs(), np.abs(reference.x_loadings_))


def test_pls_df_is_the_divergence_of_the_fit():
    X, y = regression(30, 8)
    path = lf.pls(X, y, max_components=3)
    perturbed = [
        lf.pls(X, y + 1e-6 * row, max_components=3).predict(X)[i]
        for i, row in enumerate(np.eye(30))
    ]
    close(path.table["df"], (perturbed - path.predict(X)).sum(axis=0) / 1e-6 - 1, 1e-4)


@pytest.mark.parametrize("method", [lf.pcr, lf.pls])
def test_many_components_reach_least_squares(method):
    X, y = regression(400, 120)
    path = method(np.c_[X, X[:, :5]], y, cv=3)
    close(path.predict(np.c_[X, X[:, :5]])[:, -1], lf.ols(X, y).predict(X))
    assert len(path) <= 121
    assert "rank" in str(path)
    assert path.table["cv_error"].iloc[-1] == pytest.approx(
        lf.cross_validate(lf.ols(X, y), cv=3).error
    )


@pytest.mark.parametrize("repeated", [False, True])
def test_pls_on_very_wide_data(repeated):
    X, y = regression(30, 5000)
    X[0] = X[int(repeated)]
    path, reference = lf.pls(X, y, standardize=False), PLSRegression(3, scale=False).fit(X, y)
    close(path.coefs.iloc[3, 1:], reference.coef_[0])
    close(path.loadings.iloc[:, :3].abs(), np.abs(reference.x_loadings_))
    close(path.coefs.iloc[-1, 1:], np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (y - y.mean()))
    assert len(path) == 30 - repeated


def make_balanced_factor(level_count, replicates):
    """Dummy columns with one simple eigenvalue and one of multiplicity `level_count` - 2."""
    X = np.repeat(np.eye(level_count)[:, 1:], replicates, axis=0)
    return X, np.sin(np.arange(len(X)))


TIED_DESIGNS = {
    "gram": make_balanced_factor(5, 3)[0],
    "tridiagonal": make_balanced_factor(140, 2)[0],
    "wide": np.tile(np.eye(8), 3),
    "jacobi": np.c_[make_balanced_factor(5, 4)[0], np.tile([1, -1], 10), np.tile([1, -1], 10)],
    "two_columns": regression(20, 2)[0],
}


@pytest.mark.parametrize("design", TIED_DESIGNS)
def test_pcr_with_tied_eigenvalues_is_invariant_to_row_order(design):
    X = TIED_DESIGNS[design]
    y = np.sin(np.arange(len(X)))
    expected = lf.pcr(X, y)
    for seed in range(4):
        order = np.random.default_rng(seed).permutation(len(y))
        path = lf.pcr(X[order], y[order])
        close(path.coefs, expected.coefs)
        close(path.loadings, expected.loadings)
    close(expected.predict(X)[:, -1], lf.ols(X, y).predict(X))
    close(expected.loadings.T @ expected.loadings, np.eye(len(expected) - 1))


def test_pcr_tied_basis_is_independent_of_response_truncation_and_sparsity():
    X, y = make_balanced_factor(7, 3)
    expected = lf.pcr(X, y)
    close(lf.pcr(X, y**2).loadings, expected.loadings)
    close(lf.pcr(X, y, max_components=2).coefs, expected.coefs.iloc[:3])
    close(lf.pcr(sparse.csc_array(X), y).coefs, expected.coefs)


def test_pcr_of_orthogonal_design_takes_columns_in_order():
    X = hadamard(8)[:, 1:5].astype(float)
    close(lf.pcr(X, np.sin(np.arange(8))).loadings, np.eye(4))


def test_pcr_cv_with_tied_eigenvalues_matches_separate_fits():
    table, labels = as_table(*make_balanced_factor(6, 3)), np.tile(np.arange(3), 6)
    expected = plain_loop(lambda train: lf.pcr("y ~ .", train[::-1]), table, labels)[1]
    close(lf.pcr("y ~ .", table, cv=labels).table["cv_error"], expected)


def test_pcr_tied_basis_is_the_same_from_gram_matrix_and_jacobi_svd():
    """The duplicate column's zero eigenvalue sends only the full path to the SVD."""
    X = TIED_DESIGNS["jacobi"]
    y = np.sin(np.arange(len(X)))
    close(lf.pcr(X, y, max_components=3).loadings, lf.pcr(X, y).loadings.iloc[:, :3])


def test_pcr_with_tied_eigenvalues_is_the_same_on_dask():
    table = as_table(*make_balanced_factor(6, 3))
    close(lf.pcr("y ~ .", dd.from_pandas(table, 4)).coefs, lf.pcr("y ~ .", table).coefs)
