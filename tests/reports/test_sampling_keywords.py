"""The report passes the sampling keywords to every method and to its script."""

import numpy as np
import pytest
from support import as_table, close, regression

import leanfit as lf


@pytest.mark.parametrize(
    "options",
    [
        {"cluster": "label"},
        {"time_order": "label"},
        {"time_order": True},
        {"weights": "label", "weight_type": "frequency"},
    ],
    ids=["cluster", "time_order", "row order", "frequency"],
)
def test_report_errors_equal_cross_validate_with_the_same_keywords(options):
    data = as_table(*regression(p=2)).assign(label=1 + np.arange(60) // 8)
    report = lf.report("y ~ x0 + x1", data, cv=2, **options)
    assert not any("could not be fitted" in reason for reason in report.left_out.values())
    expected = lf.cross_validate("y ~ x0 + x1", data, cv=2, **options)
    close(report.table["error"]["least squares"], expected.error)
    assert all(f"{name}={value!r}" in report.code for name, value in options.items())
