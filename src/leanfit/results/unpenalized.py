"""The Fit of a model that was fixed in advance, whose ordinary tests are therefore valid."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import pandas as pd
lazy from scipy import special

from leanfit.errors import format_list
from leanfit.fitting.outputs import flatten_names, get_estimated_outputs
from leanfit.inference.covariance import Covariance, choose_estimator
from leanfit.inference.linearization import Linearization
from leanfit.results.fit import Fit
from leanfit.runtime.arrays import Array, check_memory
from leanfit.runtime.threads import execution_context


class UnpenalizedFit(Fit):
    """The coefficient table that `ols` and `fit_glm` share."""

    @abstractmethod
    def _linearize(self) -> Linearization: ...

    @property
    @abstractmethod
    def _has_covariance(self) -> bool: ...

    @property
    def columns(self) -> Array:
        return np.asarray(self.path.candidates.plan.kept)

    @property
    def aliased(self) -> list[str]:
        """The columns that are constant or depend on earlier ones. Their coefficients are 0."""
        names = self.design.layout.columns
        return [names[j] for j in np.setdiff1d(np.arange(len(names)), self.columns)]

    @property
    def separated(self) -> list[str]:
        """The coefficients that have no finite estimate. Their values are arbitrary."""
        return []

    @property
    def df_residual(self) -> int:
        rank = len(self.columns) + self.encoding.has_intercept
        return self.design.sample.observation_count - rank

    @property
    def covariance(self) -> str:
        """The name of the estimator behind `vcov` and `table`."""
        return choose_estimator(self.design).name

    @cached_property
    def _linearization(self) -> Linearization:
        with execution_context():
            return self._linearize()

    @cached_property
    def _basis_covariance(self) -> Covariance:
        """In the orthonormal basis of the model matrix, where it is well conditioned."""
        model, estimator = self._linearization.make_model(), choose_estimator(self.design)
        if not self._has_covariance:
            return Covariance(np.full_like(model.gram, np.nan), self.df_residual, "undefined")
        self.design.check_unchanged()
        with execution_context():
            return estimator.estimate(model)

    @cached_property
    def _covariance(self) -> pd.DataFrame:
        """Of the coefficients that are neither aliased nor separated."""
        transform = self._linearization.whitener.coefficient_map
        with execution_context():
            matrix = transform @ self._basis_covariance.matrix @ transform.T
        indices = np.append(0, self.columns + 1)[int(not self.encoding.has_intercept) :]
        names = flatten_names(self.coef.index[indices].tolist(), get_estimated_outputs(self.design))
        frame, separated = pd.DataFrame(matrix, names, names), self.separated
        return frame.drop(index=separated, columns=separated) if separated else frame

    @property
    def _test_df(self) -> float:
        """Of the t distribution in the table; infinite for the normal one."""
        return self._basis_covariance.df

    @cached_property
    def _estimated(self) -> pd.Series:
        coef = self.coef.iloc[int(not self.encoding.has_intercept) :]
        if isinstance(coef, pd.Series):
            return coef
        outputs = list(get_estimated_outputs(self.design))
        names = flatten_names(coef.index.tolist(), outputs)
        return pd.Series(coef[outputs].to_numpy().T.ravel(), names)

    @property
    def vcov(self) -> pd.DataFrame:
        """The coefficients' covariance; NaN for aliased and separated columns."""
        names = self._estimated.index
        check_memory("The covariance", len(names), len(names))
        return self._covariance.reindex(index=names, columns=names)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Estimates with standard errors, two-sided Wald tests and 95% intervals."""
        names, estimate = self._estimated.index, self._estimated.to_numpy()
        variances = pd.Series(np.diag(self._covariance), self._covariance.index)
        se = np.sqrt(variances.reindex(names).to_numpy())
        with np.errstate(all="ignore"):
            t = estimate / se
        margin = special.stdtrit(self._test_df, 0.975) * se
        columns = {
            "estimate": estimate,
            "se": se,
            "t": t,
            "p_value": 2 * special.stdtr(self._test_df, -np.abs(t)),
            "lower": estimate - margin,
            "upper": estimate + margin,
        }
        return pd.DataFrame(columns, index=names)

    def _describe_aliased(self) -> list[str]:
        if not self.aliased:
            return []
        return [
            "Aliased (constant, or dependent on earlier columns), so set to 0: "
            f"{format_list(self.aliased, 20)}."
        ]
