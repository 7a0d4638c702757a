"""Plumbing with no statistics in it: compiled kernels, threads, memory and files."""
