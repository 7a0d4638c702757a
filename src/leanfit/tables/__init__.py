"""Regression tables: several models side by side, in the formats that papers use."""
