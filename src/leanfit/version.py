"""The package's version, apart from `__init__` so that lower layers can import it."""

__version__ = "0.1.0"
