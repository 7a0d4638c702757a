"""P-values and intervals that allow for how a model was chosen; see docs/inference.md."""

lazy from leanfit.inference.dispatch import METHODS, run_inference
lazy from leanfit.inference.request import InferenceRequest
lazy from leanfit.inference.result import Inference

__all__ = ["METHODS", "Inference", "InferenceRequest", "run_inference"]
