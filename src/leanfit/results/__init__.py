"""What users hold: Path, Fit and smoother, with their inference, plots and saving."""
