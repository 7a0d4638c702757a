"""Subset selection for least squares: exact branch and bound (`search`), and `stepwise`."""
