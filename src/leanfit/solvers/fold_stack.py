"""The training sets of a small cross-validation, as arrays with a leading axis of folds.

With few columns, the Python calls for one fold cost more than its arithmetic.
"""

import numpy as np

from leanfit.runtime.arrays import Array
from leanfit.solvers.moments import compute_gram_rss, compute_sd, merge_means
from leanfit.solvers.sample import Sample

MAX_STACKED_COLUMNS = 100
MAX_STACKED_COEFS = 2**21


def can_stack_folds(sample: Sample, model_count: int) -> bool:
    """Whether the parts of `sample` can be the folds of a FoldStack."""
    return (
        type(sample) is Sample  # a subclass may encode each fold's columns differently
        and sample.in_memory
        and sample.is_tall
        and not sample.output_shape
        and 0 < sample.p <= MAX_STACKED_COLUMNS
        and len(sample.parts) * model_count * sample.p <= MAX_STACKED_COEFS
    )


class FoldStack:
    """Training sets with the attributes of a Sample. Set i has the parts of `sample` but those in
    `held_out[i]`; by default, all but part i.
    """

    output_shape = ()

    def __init__(self, sample: Sample, held_out: Array | None = None) -> None:
        self.sample, part_count = sample, len(sample.parts)
        parts = [partition.get_moments("gram")[group] for partition, group in sample.parts]
        self.part_weights = np.array([part.total_weight for part in parts])
        self.part_means = np.array([part.mean for part in parts])
        self.part_grams = np.array([part.square for part in parts])

        is_training = 1 - np.eye(part_count)
        if held_out is not None:
            is_training = is_training[held_out].prod(axis=1)
        self.training_parts = is_training.nonzero()[1].reshape(len(is_training), -1)
        self.total_weight, mean, between = merge_means(
            self.part_weights[self.training_parts], self.part_means[self.training_parts]
        )
        self.gram = between.mT @ between
        self.gram += (is_training @ self.part_grams.reshape(part_count, -1)).reshape(
            self.gram.shape
        )
        self.sd = compute_sd(self.gram.diagonal(axis1=1, axis2=2), self.total_weight, mean)
        self.center, self.rms = mean, self.sd
        if not sample.intercept:
            self.center, self.rms = np.zeros_like(mean), np.hypot(self.sd, mean)
            self.gram += (self.total_weight * mean)[:, :, None] * mean[:, None]

    def compute_scaled_gram(self, factors: Array) -> tuple[Array, Array]:
        """Each fold's Z'Z and Z'y, where Z is its columns times their `factors`."""
        block = self.gram[:, :-1, :-1] * factors[:, None]
        block *= factors[:, :, None]
        return block, self.gram[:, -1, :-1] * factors

    def compute_test_rss(self, slopes: Array, test_parts: Array) -> Array:
        """The RSS (folds, models) of `slopes` (folds, models, p) on one part for each fold.

        The intercepts are those of least squares on the training sets.
        """
        sample, (fold_count, model_count, p) = self.sample, slopes.shape
        contrasts = np.empty_like(slopes, shape=(fold_count, model_count, p + 1))
        contrasts[..., :-1], contrasts[..., -1] = slopes, -1
        mean_residuals = contrasts @ (self.part_means[test_parts] - self.center)[..., None]
        mean_terms = self.part_weights[test_parts, None] * mean_residuals[..., 0] ** 2
        rss, is_accurate = compute_gram_rss(self.part_grams[test_parts], contrasts, mean_terms)
        for fold in (~is_accurate).nonzero()[0]:
            train = Sample([sample.parts[i] for i in self.training_parts[fold]], sample.intercept)
            test = Sample([sample.parts[test_parts[fold]]], sample.intercept)
            rss[fold] = test.compute_rss(train.add_intercepts(slopes[fold], np.arange(p)))
        return rss
