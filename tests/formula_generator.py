"""Random formulas from a grammar, and what R's `lm` makes of them.

python formula_generator.py COUNT SEED            compare COUNT formulas with R
python formula_generator.py COUNT SEED OUTPUT     also write R's results as JSON lines
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

import leanfit as lf

DATA_PATH = Path(__file__).parent / "fixtures" / "formulas" / "data.csv"
PROJECTION_COUNT = 3  # fitted values are stored as this many irregular weighted sums

# `<name>` is replaced by a random choice from that rule. Statistics and knots appear only in
# formulas without missing values, since leanfit fits them after dropping incomplete rows.
GRAMMAR = {
    "formula": ["<response> ~ <sum>"],
    "response": ["y"] * 8 + ["log(y)", "I(y - x)", "y / w", "sqrt(y)"],
    "sum": [
        *["<term>", "<term> + <term>", "<term> + <sum>", "<sum> + <term>"] * 3,
        "<sum> - <term>", "0 + <sum>", "<sum> - 1", "-1 + <sum>", "<sum> + 0", "<sum> + 1",
        "<sum> - 0", "<sum> + -1", "<sum> + offset(<column>)", "<sum> - (<variable> - 1)",
    ],
    "term": [
        *["<variable>"] * 10, *["<variable>:<variable>", "<variable> * <variable>"] * 2,
        "<term>:<variable>", "<variable>/<term>", "<term> %in% <variable>", "(<sum>)",
        "(<variable> + <variable> + <variable>)^2", "(<term> + <variable>)**3", "<variable>^2",
        "(<variable> + <variable>)/<variable>", "<variable>:(<variable> + <variable>)",
        "<variable> %in% (<variable> + <variable>)", "(<variable> - 1) * <variable>",
        "offset(<column>) * <variable>", "(<variable> + offset(z) + <variable>)^2L",
    ],
    "variable": [
        *["<column>", "<category>", "<category>"] * 3, "flag", "flag", "I(<number>)",
        "I(<logical>)", "(<column> > 3)", "<factor>", "<factor>", "<call>", "<special>",
    ],
    "column": ["x", "z", "w", "`x`", "k"],
    "category": ["f", "g", "s", "dose"],
    "constant": ["2", "3L", "0.5", "1e0", "-1", "pi", "4.", ".25", "TRUE"],
    "number": [
        *["<column>"] * 8, "<call>", "<number> + <number>", "<number> - <constant>", "-<number>",
        "<column> * <number>", "<number> / w", "<column>^2", "2^-z", "-z^2", "(<number>)",
        "<number> * k %% 3", "k %/% 2L * <number>", "<column> * (<logical>)", "flag + flag",
    ],
    "call": [
        "log(w)", "log(x, 2)", "log(w, base = 10)", "sqrt(abs(<number>))", "exp(z)", "sin(x)",
        "round(<column>, 1)", "round(<column>)", "floor(<column>)", "ceiling(x)", "trunc(z)",
        "sign(z)", "pmin(<number>, <constant>)", "pmax(<column>, <number>, 3)", "log1p(x)",
        "ifelse(<logical>, <number>, <constant>)", "as.numeric(<logical>)", "as.integer(<column>)",
        "as.numeric(as.character(dose))", "base::abs(z)", "cut(x, c(0, 4, 11), labels=FALSE)",
    ],
    "logical": [
        "flag", "!flag", "<column> > <constant>", "<number> <= 3.1415", "k == 2", "k != 3L",
        "f == 'a'", 's != "u"', "'b' == f", "dose == 20", "k == '2'", 'flag == "TRUE"', "flag == T",
        "f %in% c('a', 'c')", "k %in% 2:3", "!k %in% c(1, 4)", "<logical> & <logical>",
        "<logical> | <logical>", "!(<logical>)", "x > w", "flag == (z > 0)", "dose %in% c(10, 50)",
    ],
    "factor": [
        "factor(k)", "as.factor(<logical>)", "as.character(k)", "relevel(f, 'b')", "relevel(f, 2)",
        "relevel(factor(k), ref = 3)", "C(f, contr.sum)", "C(dose, contr.helmert)",
        "C(f, 'contr.poly')", "C(f, contr.treatment(3, base = 2))", "C(relevel(f, 'c'), contr.sum)",
        "factor(f, levels = c('c', 'a', 'b'))", "factor(k, 1:4, c('p', 'q', 'q', 'r'))",
        "cut(x, c(0, 3, 6, Inf))", "cut(k, c(1, 2, 4), include.lowest = TRUE)",
        "cut(k, c(1, 3, 5), right = FALSE)", "ifelse(<logical>, 'yes', 'no')", "factor(flag)",
        "ifelse(x < 3, 'low', ifelse(<logical>, 'mid', 'high'))", "ifelse(flag, s, 'other')",
        "relevel(factor(flag), 'TRUE')", "I(f)", "ifelse(z > 0, flag, FALSE)",
    ],
}  # fmt: skip
SPECIAL_VARIABLES = {
    "transforms": [
        "scale(<column>)", "scale(x, scale = FALSE)", "scale(x, FALSE)", "scale(w, 2, 3)",
        "poly(<column>, 2)", "stats::poly(x, degree = 3)", "poly(z, 2, raw = TRUE)", "bs(x, 4)",
        "bs(w, df = 3, degree = 2)", "bs(x, knots = c(3, 6), degree = 1)", "splines::ns(x, 2)",
        "ns(z, df = 3)", "ns(x, knots = 5, Boundary.knots = c(2, 8))", "cut(x, 3)",
        "cut(w, breaks = 2)", "I(<number> - mean(<column>))", "I(x > median(x))", "I(z / sd(z))",
        "pmin(x, quantile(x, 0.8))", "I((x - min(x)) / max(w))", "ns(x, 3, intercept = TRUE)",
        "bs(x, knots = quantile(x, c(0.3, 0.6)))", "I(z / var(x))",
        "cut(x, quantile(x, 0:3 / 3), include.lowest = TRUE)",
    ],
    "missing": [
        "gappy", "is.na(gappy)", "log(gappy)", "ifelse(is.na(gappy), 0, gappy)", "I(gappy > 5)",
        "pmax(gappy, 5, na.rm = TRUE)", "pmin(gappy, x)", "ifelse(<logical>, gappy, 1)",
        "I(gappy > 5 & <logical>)", "I(<logical> | gappy > 5)", "I(gappy %in% c(2, 3))",
        "factor(f, levels = c('b', 'a'))", "ifelse(x > 8, NA, z)", "h", "is.na(h)", "I(h == 'm')",
        "I(h %in% c('m', NA))", "ifelse(is.na(h), 'none', h)", "factor(gappy > 5)",
    ],
}  # fmt: skip
R_SCRIPT = """
library(splines)
paths <- commandArgs(TRUE)
data <- read.csv(paths[1], na.strings = "")
for (name in c("f", "g", "dose")) data[[name]] <- factor(data[[name]])
multipliers <- sin(outer(seq_len(nrow(data)), seq_len(as.integer(paths[3]))))
for (text in readLines(paths[2])) {
  result <- tryCatch({
    fit <- suppressWarnings(lm(as.formula(text), data))
    rows <- as.integer(rownames(fit$model))
    values <- if (length(coef(fit))) fitted(fit) else fit$model[[1]] - residuals(fit)
    list(formula = text, n = length(rows), column_count = length(coef(fit)), rank = fit$rank,
         projections = c(values %*% multipliers[rows, ]))
  }, error = function(error) list(formula = text))
  cat(jsonlite::toJSON(result, auto_unbox = TRUE, digits = 10), "\\n", sep = "")
}
"""


def read_data():
    return pd.read_csv(DATA_PATH).astype(dict.fromkeys(["f", "g", "dose"], "category"))


def generate_formula(rng):
    """A formula of at most 150 characters."""
    kind = rng.choice(list(SPECIAL_VARIABLES))
    rules = GRAMMAR | {"special": SPECIAL_VARIABLES[kind]}
    if kind == "missing":  # in R, a variable that is only subtracted still costs its missing rows
        rules["sum"] = [rule for rule in rules["sum"] if not re.search(r"- \(?<", rule)]
        rules["term"] = [rule for rule in rules["term"] if not rule.startswith("offset")]
    text = "<formula>"
    while match := re.search(r"<([a-z]+)>", text):
        text = text[: match.start()] + rng.choice(rules[match[1]]) + text[match.end() :]
        if len(text) > 150:
            text = "<formula>"
    return text


def run_r(formulas):
    """R's result for each formula that it accepts."""
    with tempfile.TemporaryDirectory() as directory:
        script, listing = Path(directory, "fit.R"), Path(directory, "formulas.txt")
        script.write_text(R_SCRIPT)
        listing.write_text("\n".join(formulas) + "\n")
        command = ["Rscript", script, DATA_PATH, listing, str(PROJECTION_COUNT)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [case for case in map(json.loads, output.splitlines()) if "rank" in case]


def assert_equals_r(case, data):
    """The same rows, column count, rank and fitted values."""
    with warnings.catch_warnings(action="ignore"):
        fit = lf.ols(case["formula"], data)
    design = fit.design
    X = design.X
    if design.encoding.formula.intercept:
        X = np.column_stack([np.ones(fit.n), X])
    norms = np.linalg.norm(X, axis=0)
    rank = np.linalg.matrix_rank(X[:, norms > 0] / norms[norms > 0], 1e-9) if norms.any() else 0
    np.testing.assert_equal(
        (fit.n, X.shape[1], rank), (case["n"], case["column_count"], case["rank"])
    )
    multipliers = np.sin(np.outer(design.positions + 1, np.arange(1, PROJECTION_COUNT + 1)))
    projections = fit.predict(data)[design.positions] @ multipliers
    np.testing.assert_allclose(projections, case["projections"], rtol=1e-6, atol=1e-5)


def compare_with_r(count, seed, output_path=None):
    rng, data, outcomes = random.Random(int(seed)), read_data(), Counter()
    cases = run_r([generate_formula(rng) for _ in range(int(count))])
    for case in cases:
        try:
            assert_equals_r(case, data)
            outcomes["equal"] += 1
        except lf.InputError as error:
            outcomes["refused"] += 1
            print("refused:", case["formula"], "|", error)
        except AssertionError as error:
            outcomes["different"] += 1
            print("different:", case, " ".join(str(error).split())[-160:])
    print(dict(outcomes))
    if output_path:
        Path(output_path).write_text("".join(json.dumps(case) + "\n" for case in cases))


if __name__ == "__main__":
    compare_with_r(*sys.argv[1:])
