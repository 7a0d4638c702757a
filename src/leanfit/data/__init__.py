"""Files, frames and formulas, turned into one Design."""
