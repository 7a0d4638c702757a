"""Fitting and prediction on Dask data, by passes over its partitions."""

from leanfit.data.distributed.design import summarize_partitions
from leanfit.data.distributed.prediction import predict_partitions

__all__ = ["predict_partitions", "summarize_partitions"]
