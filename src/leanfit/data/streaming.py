"""Which fits can be computed from the moments of partitions. Nothing here imports Dask."""

from leanfit.data.folds import Folds, LabeledFolds, ShuffledFolds
from leanfit.data.options import DataOptions
from leanfit.families.scorers import Scorer


def can_stream_fit(formula: str, scorer: Scorer, options: DataOptions, folds: Folds | None) -> bool:
    """Whether a large file can be read in partitions. If not, it is read into memory."""
    options = folds.add_implied_options(options) if folds else options
    return (
        scorer.uses_moments
        and "cbind" not in formula.partition("~")[0]
        and get_unsupported_reason(options, folds) is None
    )


def get_unsupported_reason(options: DataOptions, folds: Folds | None) -> str | None:
    """Why `options` or `folds` need the rows in memory, or None if they do not."""
    cluster = options.sampling.cluster
    if options.impute or options.min_level_count > 1:
        return (
            "`impute=True` and `min_level_count=` need the data in memory, not a Dask collection. "
            "Load it with .compute(), or fit a sample of the rows."
        )
    if options.sampling.time_order is not None or not isinstance(cluster, str | None):
        return (
            "Dask data cannot be cross-validated or fitted in `time_order=`, and `cluster=` must "
            "be a column's name. For time order, load the data into memory."
        )
    if isinstance(folds, LabeledFolds):
        if cluster is not None and folds.columns != [cluster]:
            return (
                "With Dask data, fold labels cannot be checked against `cluster=`. Set `cv=` to a "
                "number of folds."
            )
    elif folds is not None and not _is_hashable_k_fold(folds, cluster):
        return (
            f"Dask data cannot be cross-validated by {folds}. Set `cv=` to a number of folds, "
            "unstratified repeated folds, or the name of a column of fold labels."
        )
    return None


def _is_hashable_k_fold(folds: Folds, cluster: str | None) -> bool:
    if not isinstance(folds, ShuffledFolds):
        return False
    is_unstratified = folds.stratify is None or folds.stratify is False
    is_by_cluster = folds.groups is None or folds.columns == [cluster]
    return is_unstratified and is_by_cluster and folds.test_share is None
