"""The README's chart, as SVG: each filesystem's speed against bindfs."""

from scripts.benchmarks.kit.bench import check
from scripts.benchmarks.kit.mounts import LABELS, OURS

_WIDTH, _LABELS_END, _LONGEST_BAR, _TOP, _ROW = 720, 170, 470, 68, 28


def draw(times):
    check(times.among("bindfs"), "the chart needs bindfs among the contenders")
    speeds = {name: times.mean_ratio("bindfs", name) for name in times.contenders}
    # The bare disk would flatten every other bar, so it is given in words.
    disk = f" Plain ext4: {speeds.pop('ext4'):.1f}x." if "ext4" in speeds else ""
    height = _TOP + _ROW * len(speeds) + 12
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" role="img"'
        f' viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="14" fill="#1f2328">',
        "<title>Speed of FUSE filesystems against bindfs</title>",
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        '<text x="16" y="28" font-size="17" font-weight="600">Speed against bindfs (longer is faster)</text>',
        f'<text x="16" y="50" fill="#59636e">Geometric mean of {len(times.loads)} warm loads.{disk}</text>',
    ]
    for row, name in enumerate(sorted(speeds, key=speeds.get, reverse=True)):
        y, length = _TOP + _ROW * row, _LONGEST_BAR * speeds[name] / max(speeds.values())
        colour = "#0969da" if name in OURS else "#afb8c1"
        parts += [
            f'<text x="{_LABELS_END - 10}" y="{y + 15}" text-anchor="end">{LABELS[name]}</text>',
            f'<rect x="{_LABELS_END}" y="{y}" width="{length:.1f}" height="20" rx="2" fill="{colour}"/>',
            f'<text x="{_LABELS_END + length + 8:.1f}" y="{y + 15}">{speeds[name]:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
