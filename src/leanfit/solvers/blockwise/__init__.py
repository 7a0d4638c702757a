"""A quadratic plus a penalty on blocks of coefficients. docs/solvers.md describes the method.

Coefficients have the shape (columns, outputs). A block is a range of them in C order: one
coefficient, one column's outputs, or the coefficients of several adjacent columns.
"""
