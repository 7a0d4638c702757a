"""The arguments of `infer`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InferenceRequest:
    """`infer`'s checked arguments. None stands for the method's own default."""

    level: float
    sigma: float | None = None
    covariance: str | None = None
    condition: str | None = None
    fraction: float | None = None
    seed: int = 0
    draws: int | None = None
