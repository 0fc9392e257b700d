"""Servers and models that both the tests and the benchmarks use."""
