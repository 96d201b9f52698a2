"""The benchmark, run by `scripts/bench`.

Each module here is one suite, named after its file, and defines `run(bench: Bench) -> Iterable[Table]`.
Its docstring's first line is its help. Helpers are in `scripts.benchmarks.kit`.
With `bench.quick`, a suite uses tiny sizes and ends within seconds. Every load checks its own results.
"""
