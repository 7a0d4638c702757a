"""The public functions: each checks its arguments and hands them to the layers below."""
