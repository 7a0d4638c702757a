"""The documentation of every shared keyword, and the decorator of the public functions."""

from collections.abc import Callable

from leanfit.runtime.signatures import wrap_public_call

# Each entry is a numpydoc type, and then its description.
KEYWORD_DOCS = {
    "formula": """str, or X
        A formula such as "y ~ x1 + log(x2)", or the predictors as a matrix or a table.""",
    "data": """table or path, or y
        The table that the formula reads, or the response beside X.""",
    "weights": """str or array-like, optional
        A column's name, or one weight for each row. A row of weight 0 is left out.""",
    "offset": """str or array-like, optional
        A column's name, or one value for each row, added to the linear predictor.""",
    "intercept": """bool, default True
        False is the same as "- 1" in a formula.""",
    "impute": """bool
        Whether to keep rows with missing predictors. A number gets its training mean and an
        indicator column; a factor gets a level for missing. Each fold learns these again.""",
    "min_level_count": """int
        A factor's levels with fewer training rows are pooled into one.""",
    "cluster": """str or array-like, optional
        A column's name, or one label for each row. Folds and the bootstrap keep clusters whole,
        and standard errors allow for dependence within them.""",
    "time_order": """str, array-like or True, optional
        A column's name, one time for each row, or True for the rows' own order. Folds train on
        the past only, the bootstrap draws blocks, and standard errors are HAC.""",
    "weight_type": """{"relative", "frequency"}
        With "relative", the default, no result depends on the scale of `weights`. With
        "frequency", each row counts as that many identical rows.""",
    "covariance": """{"classical", "HC0", "HC1", "HC2", "HC3", "CR1", "CR3", "HAC"}, optional
        The estimator behind standard errors. `cluster` implies "CR3", and `time_order` "HAC".""",
    "cv": """int, str, array-like or splitter
        A number of folds, "loo", fold labels or their column's name, a scikit-learn splitter,
        `lf.folds(...)` or `lf.holdout(...)`.""",
    "loss": """str, optional
        What `cv` scores: "deviance" (default), "mse", "mae" or, for classes,
        "misclassification", "auc", "brier" or "log_loss"; for survival times, "concordance".""",
    "sigma": """float, optional
        The error's standard deviation, for Cp and inference, if it is known.""",
    "seed": """int, default 0
        The seed of the folds and of any other random draw.""",
    "n_jobs": """int, optional
        The number of threads; all cores by default. It never changes a result.""",
    "progress": """bool, optional
        Whether to show a progress bar. By default one appears on a terminal after two seconds.""",
    "family": """str
        The response's distribution: "gaussian", "binomial", "poisson", "negative_binomial",
        "gamma", "multinomial", or "cox" for a response Surv(time, event).""",
    "group_outputs": """bool, default True
        With several classes or responses, whether a column is selected for all of them at once.""",
    "ties": """{"efron", "breslow"}, default "efron"
        How the cox family treats events at the same time.""",
    "standardize": """bool, default True
        Whether columns are scaled to unit variance. Coefficients are always in original units.""",
    "lam": """float or sequence of float, optional
        The penalties. The default grid starts at the one that zeroes every coefficient.""",
    "n_lam": """int, default 100
        The length of the default grid.""",
    "lam_min_ratio": """float, optional
        The default grid's last penalty over its first: 1e-4, or 1e-2 when n < p.""",
    "lam_scale": """{"glmnet", "mean", "rss"}, default "glmnet"
        The penalty's scale: glmnet's, that of scikit-learn's ElasticNet, or that of its Ridge.""",
    "penalty": """str, default "elastic_net"
        "mcp" or "scad" shrink large coefficients less. Any name in
        `leanfit.penalties.PENALTIES` is valid.""",
    "concavity": """float, optional
        The γ of "mcp" (above 1, default 3) or "scad" (above 2, default 3.7). A larger one is
        closer to the lasso.""",
    "column_groups": """sequence or mapping, optional
        A label for each column, or for some names. Columns with one label enter together.""",
    "penalty_factor": """float, sequence or mapping, optional
        Each column's share of the penalty; 0 leaves it unpenalised. A mapping is by name.""",
    "lower": """float, sequence or mapping, optional
        Lower bounds on the coefficients, at most 0.""",
    "upper": """float, sequence or mapping, optional
        Upper bounds on the coefficients, at least 0.""",
    "relax": """float or sequence of float, default 0
        The share given to the unpenalised refit of the selected columns.""",
    "max_size": """int, optional
        The largest number of columns in a model, those of `force_in` included.""",
    "force_in": """str or sequence of str, optional
        The terms that every model holds.""",
    "by": """{"term", "column"}
        What enters as one: a whole term, such as a factor, or a single column.""",
    "max_components": """int, optional
        The largest number of components; the rank by default.""",
    "repeats": """int, default 1
        The number of independent shuffles, at most 100,000.""",
    "stratify": """bool, str or array-like, optional
        What to balance: True for the response (the default, except for squared error), a column's
        name, or one value for each row.""",
    "groups": """str or array-like, optional
        A column's name, or one label for each row. Rows that share a label stay together.""",
    "y": """array-like, optional
        The response, if `data` is X.""",
}
_HINTS = {"alpha": " The penalty's size is `lam=`; elastic_net has the mix."}


def public_function[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Document the shared keywords of `function`, and check the keywords of each call."""
    return wrap_public_call(function, KEYWORD_DOCS, _HINTS)
