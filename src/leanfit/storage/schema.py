"""The sections of a saved model, as types that `check_type` enforces on load.

To add a section, declare it in `ModelDocument`, write it in `save_model`, read it in
`SavedModel`, and give it a default in `format_1.migrate_document`. Its type check and checksum
follow from the declaration. Once a format is released, a change needs a new `FORMAT_VERSION`.
"""

from typing import Any, TypedDict

FORMAT_NAME = "leanfit model"
FORMAT_VERSION = 2


class FormulaSection(TypedDict):
    text: str | None
    response: str | None
    terms: list[list[str]]
    intercept: bool
    offsets: list[str]
    computed: list[str]
    constants: dict[str, float | bool]


class EncodingSection(TypedDict):
    plain: list[str]
    term_of: list[int]
    levels: dict[str, list[str]]
    state: dict[str, list[Any]]
    classes: list[str]
    response_names: list[str]


class LevelsSection(TypedDict):
    names: list[str]
    proportions: list[float]
    pooled: list[str]


class ImputationSection(TypedDict):
    indicators: list[tuple[str, str]]  # each column's name, and its variable
    fill_values: dict[str, list[float]]


class CompletionSection(TypedDict):
    levels: dict[str, LevelsSection]
    imputation: ImputationSection | None


class TableSection(TypedDict):
    index: list[str]
    columns: list[str]
    data: list[list[float | None]]


class SummarySection(TypedDict):
    title: str
    facts: list[str]
    table: TableSection | None
    notes: list[str]


class ConformalSection(TypedDict):
    levels: list[float]
    quantiles: list[list[float]]
    scaled_quantiles: list[list[float]] | None


class NormalSection(TypedDict):
    sigma: list[float]
    residual_df: float
    default_weight: float


class LeastSquaresSection(NormalSection):
    columns: list[int]
    center: list[float]
    r_factor: list[list[float]]  # each row from its diagonal entry on
    center_variance: float


class QuadratureSection(TypedDict):
    nodes: list[float]
    weights: list[float]


class PredictionSection(TypedDict):
    """A string in place of an entry says why the model does not have it."""

    weights_column: str | None
    has_frequency_weights: bool
    family_parameters: dict[str, list[float]]  # those that the deviance depends on
    conformal: ConformalSection | str
    normal: LeastSquaresSection | NormalSection | str
    smearing: list[QuadratureSection] | str


class LoessSection(TypedDict):
    span: float
    degree: int
    tolerance: float
    sigma: float | None
    columns: list[int]
    X: list[list[float]]  # column by column
    y: list[float]
    weights: list[float]


class HazardSection(TypedDict):
    times: list[float]
    log_hazards: list[float]


class SurvivalSection(TypedDict):
    ties: str
    event_code: int
    strata: list[str]  # the formula's strata() calls
    eta_at_origin: float  # predictions are relative to the mean training row
    hazards: dict[str, HazardSection]  # by stratum


class ModelDocument(TypedDict):
    """A file's content, except for its `checksums`."""

    format: str
    format_version: int
    leanfit_version: str
    method: str
    family: str
    n: int
    n_dropped: int
    coef: list[tuple[str, float | list[float] | None]]  # null for a smoother
    selected: list[str]
    criteria: dict[str, float | None]
    needs_offset: bool
    formula: FormulaSection
    encoding: EncodingSection
    completion: CompletionSection
    summary: SummarySection
    read_options: dict[str, Any]
    prediction: PredictionSection
    loess: LoessSection | None
    survival: SurvivalSection | None
