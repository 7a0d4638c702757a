"""What a model's intervals assume, and the checks of those assumptions."""

from leanfit.data.design import Design
from leanfit.inference import Inference
from leanfit.reports.checks import SIGNIFICANCE_LEVEL, Check
from leanfit.reports.page import Block, Section, WarningBlock

_STATED_SELECTION = (
    "The model was chosen only by the stated rule, and not after a look at other results."
)
_ASSUMPTIONS_BY_METHOD = {
    "exact": _STATED_SELECTION,
    "carve": _STATED_SELECTION,
    "posi": "The candidate columns were fixed in advance.",
    "full": "The full model was fixed in advance, and has many rows for each column.",
    "debiased": "Few of the full model's coefficients are large, relative to the number of rows.",
    "split": "The rows that test had no part in any choice.",
    "naive": "The columns were chosen before the data was seen.",
}


def list_assumptions(design: Design, inference: Inference) -> list[str]:
    family = design.family
    if family.is_survival:
        form = (
            "Hazard ratios are constant over time and log-linear in the columns, and censoring is "
            "unrelated to risk, given the columns."
        )
    elif family.is_least_squares:
        form = "The mean response is linear in the columns."
    else:
        form = f"The {family.name} family's link of the mean is linear in the columns."
    sampling = "Rows are independent. If they share a subject or a site, pass `cluster=`."
    if inference.covariance.startswith("CR"):
        sampling = "Clusters are independent. Rows within one may be correlated."
    elif inference.covariance == "HAC":
        sampling = "The series is stationary, and its autocorrelation fades with the lag."
    variance = f"Variances may be unequal: the standard errors are {inference.covariance}."
    if inference.covariance == "classical":
        variance = "The variances are those of the model: the standard errors are classical."
    assumptions = [
        f"{form} Otherwise the intervals are for the closest model of that form.",
        sampling,
        variance,
        "The estimates are close to normal, which needs enough rows and no dominant one.",
        _ASSUMPTIONS_BY_METHOD[inference.method],
    ]
    if not inference.is_simultaneous and len(inference.table) > 1:
        assumptions.append("Each interval is read alone: among many, some miss by chance.")
    if design.n_dropped:
        assumptions.append(
            f"Whether a row was dropped for a missing value ({design.n_dropped:,} were) does not "
            "depend on its response, given the columns."
        )
    return [*assumptions, "A coefficient is an association; nothing here shows that it is causal."]


def build_checks_section(checks: list[Check], subject: str, *images: Block) -> Section | None:
    blocks: list[Block] = []
    if checks:
        blocks = [
            f"The checks use the unpenalized fit of the columns of {subject}. A test is flagged "
            f"at p < {SIGNIFICANCE_LEVEL}. One that finds nothing does not prove its assumption.",
            *(WarningBlock(_format_check(check)) for check in checks if check.is_flagged),
            [_format_check(check) for check in checks if not check.is_flagged],
        ]
    return Section("Diagnostics", [*blocks, *images]) if checks or images else None


def _format_check(check: Check) -> str:
    return f"{check.name}: {check.finding}"
