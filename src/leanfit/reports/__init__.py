"""A self-contained HTML page about a data set or a model; see docs/report.md."""

from leanfit.reports.comparison_report import Report, report
from leanfit.reports.model_report import report_for

__all__ = ["Report", "report", "report_for"]
