"""Paths of penalties on the norms of groups of columns: the group lasso, MCP and SCAD.

A single column is a group too. docs/solvers.md describes the method.
"""
