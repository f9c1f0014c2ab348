"""Timing feedline against torch, for `feedline bench`, `feedline demo` and the benchmarks."""
