"""A Monte Carlo average from independent chains, whose spread gives its standard error."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from leanfit.runtime.arrays import Array
from leanfit.runtime.threads import parallel_map
from leanfit.solvers.averaging.average import PartialAverage, merge_averages, select_best
from leanfit.solvers.averaging.fitter import ModelFitter

CHAIN_COUNT = 16
MIN_DEFAULT_DRAWS, MAX_DEFAULT_DRAWS = 320, 32_000
_MIN_BURN_IN_SWEEPS = 10


@dataclass(frozen=True, eq=False)
class MonteCarloError:
    draw_count: int
    inclusion_se: Array
    mean_se: Array


def sample_models(
    fitter: ModelFitter, best_count: int, draw_count: int | None, seed: int
) -> tuple[PartialAverage, MonteCarloError]:
    if draw_count is None:
        draw_count = fitter.default_step_count // fitter.space.term_count
        draw_count = min(max(draw_count, MIN_DEFAULT_DRAWS), MAX_DEFAULT_DRAWS)
    chain_length = int(np.ceil(draw_count / CHAIN_COUNT))
    burn_in = max(chain_length // 5, _MIN_BURN_IN_SWEEPS)

    def run_chain(generator: np.random.Generator) -> tuple[PartialAverage, Counter[bytes]]:
        draws = fitter.create_chain(generator).draw_models(burn_in + chain_length)[burn_in:]
        counts = Counter(map(np.ndarray.tobytes, draws))
        models = np.frombuffer(b"".join(counts), draws.dtype).reshape(len(counts), -1)
        return fitter.average_models(models, best_count, np.array(list(counts.values()))), counts

    parts, counts = zip(
        *parallel_map(
            run_chain,
            np.random.default_rng(seed).spawn(CHAIN_COUNT),
            threaded=fitter.has_threaded_chains,
            label="Sampling models",
        ),
        strict=True,
    )
    visited = [
        dict(zip(map(np.ndarray.tobytes, part.best_models), part.best_log_weights, strict=True))
        for part in parts
    ]
    best = {key: value for chain in visited for key, value in chain.items()}
    models = np.frombuffer(b"".join(best), np.int32).reshape(len(best), -1)
    log_weights = np.array(list(best.values()))
    models, best_log_weights = select_best(models, log_weights, best_count)
    average = replace(
        merge_averages(parts, 0),
        log_weight=max(_estimate_log_total(visited, counts), logsumexp(log_weights)),
        best_models=models,
        best_log_weights=best_log_weights,
    )
    values = np.array([(part.inclusion, part.mean) for part in parts])
    errors = values.std(axis=0, ddof=1) / np.sqrt(CHAIN_COUNT)
    return average, MonteCarloError(chain_length * CHAIN_COUNT, *errors)


def _estimate_log_total(
    visited: Sequence[dict[bytes, float]], counts: Sequence[Counter[bytes]]
) -> float:
    """The log weight of all models, by capture and recapture; infinite if nothing recurs.

    The best models of half of the chains have a known weight, and their frequency in the other
    half estimates their share of the total.
    """
    half = CHAIN_COUNT // 2
    captured = {key: value for chain in visited[:half] for key, value in chain.items()}
    recaptured = sum(chain[key] for chain in counts[half:] for key in captured)
    if not recaptured:
        return np.inf
    share = recaptured / sum(chain.total() for chain in counts[half:])
    return float(logsumexp(list(captured.values())) - np.log(share))
