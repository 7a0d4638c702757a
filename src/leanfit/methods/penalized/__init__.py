"""Ridge, lasso, elastic net and their kin, as one Method."""
