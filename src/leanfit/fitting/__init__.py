"""What every method shares: its contract, scoring over folds, criteria, rules and plain models."""
