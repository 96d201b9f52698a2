"""The seven loads, warm, with one client."""

from scripts.benchmarks.kit import Target
from scripts.benchmarks.kit.chart import draw
from scripts.benchmarks.kit.mounts import LABELS, VIEWS
from scripts.benchmarks.kit.races import race_on_own_roots
from scripts.benchmarks.kit.workloads import make_loads


def run(bench):
    loads = make_loads(bench)
    times = race_on_own_roots(bench, loads, bench.chosen_contenders(*LABELS))
    if bench.chart:
        bench.chart.write_text(draw(times))
    yield times.table("Warm, one client", loads, targets(times))


def targets(times):
    """Each is judged by the slower of the two views."""
    if not (views := times.among(*VIEWS)):
        return
    for peer, bound in {"bindfs": 4, "cached": 1, "overlay": 1}.items():
        if times.among(peer):
            mean = min(times.mean_ratio(peer, view) for view in views)
            yield Target(f"Speed against {LABELS[peer]}: geometric mean", mean, at_least=bound)
    for peer, bound in {"bindfs": 1, "rclone": 2, "passthrough": 2}.items():
        if times.among(peer):
            ratio, load = min(
                (times[load, peer] / times[load, v], load) for load in times.loads for v in views
            )
            yield Target(f"Speed against {LABELS[peer]}: worst load ({load})", ratio, at_least=bound)
    for load in ("stat", "miss"):
        if (load, "ext4") in times:
            ratio = max(times[load, view] for view in views) / times[load, "ext4"]
            yield Target(f"Time against ext4: {load}", ratio, at_most=1.3)
    if len(times.among("sandbox", "legacy")) == 2:
        name = "The sandbox's time against the legacy view"
        ratio, load = max(zip(times.ratios("sandbox", "legacy"), times.loads, strict=True))
        yield Target(f"{name}: geometric mean", times.mean_ratio("sandbox", "legacy"), at_most=1.25)
        yield Target(f"{name}: worst load ({load})", ratio, at_most=1.25)
