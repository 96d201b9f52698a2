"""The seven loads, warm, shared among eight clients."""

from scripts.benchmarks.kit.mounts import OURS
from scripts.benchmarks.kit.races import race_on_own_roots
from scripts.benchmarks.kit.workloads import CREW, crew_of_clients, make_loads


def run(bench):
    contenders = bench.chosen_contenders("ext4", *OURS, "bindfs", "cached", "overlay")
    with crew_of_clients() as crew:
        loads = make_loads(bench)
        times = race_on_own_roots(bench, loads, contenders, crew)
    yield times.table(f"Warm, the same work shared among {CREW} clients", loads)
