"""The operators and functions of a formula that are evaluated row by row.

A value is an array of numbers, a Factor (text and booleans too), a scalar or a list of scalars.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from leanfit.data.formulas.factors import FACTOR_FUNCTIONS, convert_to_text
from leanfit.data.levels import restore_spellings
from leanfit.data.values import Factor, as_factor, as_logical, as_numbers, is_missing, make_factor
from leanfit.runtime.arrays import Array

MAX_SEQUENCE_LENGTH = 100_000
# Used only where the data has no column of the same name.
DEFAULT_CONSTANTS: dict[str, float] = {"pi": np.pi, "T": True, "F": False}


def _is_logical(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, Factor) and value.is_logical)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, Factor) and not value.is_logical)


def _to_floats(value: Any) -> Any:
    """NumPy would add booleans with `or`."""
    return float(value) if isinstance(value, bool) else as_numbers(value)


def _apply_numeric(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    if isinstance(function, np.ufunc) and (options or len(arguments) != function.nin):
        raise TypeError(f"it takes {function.nin} argument(s)")  # another would be its `out`
    result = function(*map(_to_floats, arguments), **{k: _to_floats(v) for k, v in options.items()})
    if any(isinstance(value, np.ndarray | Factor) for value in (*arguments, *options.values())):
        return result
    return np.asarray(result).tolist()


def _make_logical(truth: Any, missing: Any) -> Any:
    return as_logical(np.where(missing, np.nan, truth))


def _negate_logical(x: Any) -> Any:
    return _make_logical(np.equal(as_numbers(x), 0), is_missing(x))


def _combine_logical(decisive: bool, left: Any, right: Any) -> Any:
    """Three-valued logic: an operand equal to `decisive` fixes the result, even beside NA."""
    a, b = (as_numbers(as_logical(as_numbers(value))) for value in (left, right))
    decided = np.equal(a, decisive) | np.equal(b, decisive)
    return _make_logical(decided == decisive, ~decided & (is_missing(a) | is_missing(b)))


def _test_membership(x: Any, table: Any) -> Any:
    if isinstance(table, Factor | np.ndarray):
        raise TypeError("the right side of %in% must be constants, such as c(1, 2)")
    items = table if isinstance(table, list) else [table]
    present = [item for item in items if not is_missing(item)]
    if _is_text(x) or any(isinstance(item, str) for item in items):
        factor = as_factor(x)
        levels = tuple(factor.match_level(item) for item in present)
        factor = factor if _is_text(x) else restore_spellings(factor, levels)
        found = factor.recode(levels, unknown_code=-1) >= 0
    else:
        found = np.isin(as_numbers(x), present)
    return as_logical(found | (is_missing(x) & (len(present) < len(items))))


def _test_equality(left: Any, right: Any) -> Any:
    if isinstance(left, list) or isinstance(right, list):
        raise TypeError("== and != compare with one value; for several, use %in%")
    if not isinstance(left, Factor | np.ndarray):
        left, right = right, left
    if not (_is_text(left) or _is_text(right)):
        equal = np.equal(as_numbers(left), as_numbers(right))
    elif isinstance(right, Factor | np.ndarray):
        factor = as_factor(left)
        equal = as_factor(right).recode(factor.levels, unknown_code=-1) == factor.codes
    else:
        equal = as_numbers(_test_membership(left, right))
    return _make_logical(equal, is_missing(left) | is_missing(right))


def _check_same_type(left: Any, right: Any) -> None:
    """Text beside numbers is usually a numeric column with an invalid cell; R would coerce."""
    for text, other in ((left, right), (right, left)):
        is_number = not (_is_text(other) or np.all(is_missing(other)))
        if is_number and isinstance(text, Factor) and not (text.is_logical or text.declared):
            as_numbers(text)  # raises an error that names the invalid cell
            raise TypeError(f"{text.name} holds numbers as text; wrap it in as.numeric()")


def _compare_order(compare: np.ufunc, left: Any, right: Any) -> Any:
    _check_same_type(left, right)
    if _is_text(left) or _is_text(right):
        raise TypeError("text and factors have no <, <=, > or >=; use %in%, or as.numeric()")
    truth = compare(as_numbers(left), as_numbers(right))
    return _make_logical(truth, is_missing(left) | is_missing(right))


def _check_not_factor(value: Any) -> None:
    if isinstance(value, Factor) and value.declared:
        raise TypeError(
            "a factor could stand for its labels or, as in R, for its level numbers. For the "
            "labels, wrap it in as.character()"
        )


def _convert_to_numeric(x: Any) -> Any:
    _check_not_factor(x)
    return _apply_numeric(np.positive, x)


def _select_by_condition(test: Any, yes: Any, no: Any) -> Any:
    _check_not_factor(yes)
    _check_not_factor(no)
    _check_same_type(yes, no)
    condition, missing = np.not_equal(as_numbers(test), 0), is_missing(test)
    if _is_text(yes) or _is_text(no):
        a, b = as_factor(yes), as_factor(no)
        codes = np.where(condition, a.codes, np.where(b.codes < 0, -1, b.codes + len(a.levels)))
        return convert_to_text(make_factor(np.where(missing, -1, codes), a.levels + b.levels))
    numbers = np.where(missing, np.nan, np.where(condition, as_numbers(yes), as_numbers(no)))
    is_logical = [_is_logical(v) or (isinstance(v, float) and np.isnan(v)) for v in (yes, no)]
    return as_logical(numbers) if all(is_logical) else numbers


def _round_decimal(x: Array, digits: float = 0) -> Array:
    """As in R, the nearer of the two candidates as doubles, and the even one in a tie."""
    scale = 10.0 ** np.floor(digits + 0.5)
    floor = np.floor(x * scale)
    lower, upper = floor / scale, np.ceil(x * scale) / scale
    is_tie = x - lower == upper - x
    return np.asarray(
        np.where(np.where(is_tie, floor % 2 == 0, x - lower < upper - x), lower, upper)
    )


def _make_sequence(start: float, stop: float) -> Array:
    if not np.isscalar(start) or not np.isscalar(stop) or abs(stop - start) > MAX_SEQUENCE_LENGTH:
        raise ValueError(f"a:b needs two constants at most {MAX_SEQUENCE_LENGTH:,} apart")
    return np.asarray(start + np.sign(stop - start) * np.arange(int(abs(stop - start) + 1e-10) + 1))


def _concatenate_constants(*items: Any) -> list[Any]:
    if any(isinstance(item, Factor | np.ndarray) for item in items):
        raise TypeError("c() takes constants, not columns")
    return [value for item in items for value in (item if isinstance(item, list) else [item])]


def _bind_columns(*columns: Any, **named_columns: Any) -> Array:
    arrays = [as_numbers(column) for column in (*columns, *named_columns.values())]
    if not arrays or any(np.ndim(array) == 0 for array in arrays):
        raise TypeError("cbind() takes columns, not constants")
    matrix = np.column_stack(arrays)
    return matrix[:, 0] if matrix.shape[1] == 1 else matrix


def _bind_survival(time: Any, time2: Any = None, event: Any = None) -> Array:
    """As in R, a second argument without a third is the event, and the default is no censoring."""
    if time2 is not None and event is not None:
        return _bind_columns(time, time2, _convert_status(event))
    status = event if time2 is None else time2
    return _bind_columns(
        time, np.ones_like(as_numbers(time)) if status is None else _convert_status(status)
    )


def _convert_status(status: Any) -> Any:
    if (
        isinstance(status, Factor)
        and not status.is_logical
        and np.isnan(status.parse_levels()).all()
    ):
        raise TypeError(
            f"the event status holds labels; name the event, as in "
            f"Surv(time, {status.name} == {status.levels[-1]!r})"
        )
    return status


_NUMPY_NAMES = """sqrt square cbrt exp exp2 expm1 log2 log10 log1p abs sign floor ceil trunc power
    minimum maximum sin cos tan arcsin arccos arctan asin acos atan sinh cosh tanh arcsinh asinh"""
_NUMERIC_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NUMPY_NAMES.split()},
    "+": lambda *operands: reduce(np.add, operands),
    "-": lambda a, b=None: np.negative(a) if b is None else np.subtract(a, b),
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    ":": _make_sequence,
    **dict.fromkeys(["%%", "%"], np.mod),
    **dict.fromkeys(["%/%", "//"], np.floor_divide),
    "log": lambda x, base=np.e: np.log(x) / np.log(base),
    "exp10": lambda x: np.power(10.0, x),
    "round": _round_decimal,
    "np.round": lambda x, digits=0: np.round(x, int(digits)),
    "clip": lambda x, low, high: np.clip(x, low, high),
    "ceiling": np.ceil,
    "offset": np.positive,
    "pmin": lambda *columns, na_rm=False: reduce(np.fmin if na_rm else np.minimum, columns),
    "pmax": lambda *columns, na_rm=False: reduce(np.fmax if na_rm else np.maximum, columns),
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_apply_numeric, function) for name, function in _NUMERIC_FUNCTIONS.items()},
    **FACTOR_FUNCTIONS,
    **dict.fromkeys(["I", "(", "{"], lambda x: x),
    **dict.fromkeys(["ifelse", "where"], _select_by_condition),
    "==": _test_equality,
    "!=": lambda left, right: _negate_logical(_test_equality(left, right)),
    "<": partial(_compare_order, np.less),
    "<=": partial(_compare_order, np.less_equal),
    ">": partial(_compare_order, np.greater),
    ">=": partial(_compare_order, np.greater_equal),
    "!": _negate_logical,
    "&": partial(_combine_logical, False),
    "|": partial(_combine_logical, True),
    "%in%": _test_membership,
    "as.numeric": _convert_to_numeric,
    "as.integer": lambda x: _apply_numeric(np.trunc, _convert_to_numeric(x)),
    "c": _concatenate_constants,
    "cbind": _bind_columns,
    "Surv": _bind_survival,
    "is.na": lambda x: as_logical(is_missing(x)),
}
