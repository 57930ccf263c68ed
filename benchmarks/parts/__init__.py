"""The parts of benchmarks/run. Each takes the binary's path, and gives its figures."""
