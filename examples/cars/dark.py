"""Simulates cars that go dark, runs a window on them under several watermarks, and draws wait against loss.

Usage: dark.py PLIMSOLL PICTURE.svg [TRACE.csv]. A trace has the columns arrival_ms, event_ms and key.
"""

import math
import random
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

CARS, SECONDS, START_MS = 50, 4 * 3600, 1_748_851_200_000
SECONDS_BETWEEN_OUTAGES, CATCH_UP_SPEED = 4 * 3600, 50
WINDOW_MS = 10_000
ADAPTIVE = "ADAPTIVE_WATERMARK(ts, 0.001, received)"
# The union puts each window's result after the row that released it, whose arrival is thus known.
JOB = """
CREATE TABLE cars (
  arrival_ms BIGINT, event_ms BIGINT, `key` STRING, ts AS TO_TIMESTAMP_LTZ(event_ms, 3),
  received AS TO_TIMESTAMP_LTZ(arrival_ms, 3), WATERMARK FOR ts AS {watermark}
) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv'{options});
SELECT 'row' AS kind, `key`, arrival_ms, event_ms FROM cars
UNION ALL
SELECT 'window', `key`, COUNT(*), MAX(event_ms)
FROM TABLE(TUMBLE(TABLE cars, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end, `key`;
"""


@dataclass
class Point:
    label: str
    lost_share: float
    median_wait_s: float
    # Of the windows that are followed by a row of their car, those that left no later than it came.
    prompt_share: float


def simulate(path: Path) -> None:
    """Each car reports every second. Now and then it has no network for 10 s to an hour, and then uploads."""
    rng, rows = random.Random(1), []
    for car in range(CARS):
        phase_ms, dark_ms, back_ms, arrival_ms = rng.uniform(0, 1000), 0.0, 0.0, 0.0
        for second in range(SECONDS):
            event_ms = second * 1000 + phase_ms + rng.gauss(0, 10)
            if event_ms > back_ms and rng.random() < 1 / SECONDS_BETWEEN_OUTAGES:
                dark_ms, back_ms = event_ms, event_ms + 10_000 * 360 ** rng.random()
            sent_ms = max(event_ms, back_ms + (event_ms - dark_ms) / CATCH_UP_SPEED)
            arrival_ms = max(arrival_ms + 1, sent_ms + rng.lognormvariate(math.log(100), 0.6))
            rows.append((START_MS + int(arrival_ms), START_MS + int(event_ms), car))
    path.write_text(
        "arrival_ms,event_ms,key\n" + "".join(f"{a},{e},car {car}\n" for a, e, car in sorted(rows))
    )


def measure(binary: str, trace: Path, label: str, watermark: str, options: str = "") -> Point:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.sql").write_text(JOB.format(watermark=watermark, path=trace, options=options))
        run = subprocess.run(
            [binary, "run", "job.sql"], cwd=folder, check=True, capture_output=True, text=True
        )
    rows = counted = now_ms = 0
    # For each car, the newest time as of each of its rows, and the number of that row.
    newest: dict[str, list[tuple[int, int]]] = defaultdict(list)
    windows = []
    for kind, car, first, event in (line.split(",") for line in run.stdout.splitlines()[1:]):
        if kind == "row":
            rows, now_ms = rows + 1, int(first)
            newest[car].append((max(int(event), newest[car][-1][0] if newest[car] else 0), rows))
        else:
            counted += int(first)
            windows.append((car, (int(event) // WINDOW_MS + 1) * WINDOW_MS, now_ms, rows))
    waits = sorted(left_ms - end_ms for _, end_ms, left_ms, _ in windows)
    followed = [(car, bisect_left(newest[car], (end_ms, 0)), row) for car, end_ms, _, row in windows]
    prompt = [row <= newest[car][at][1] for car, at, row in followed if at < len(newest[car])]
    return Point(label, 1 - counted / rows, waits[len(waits) // 2] / 1000, sum(prompt) / len(prompt))


def draw(fixed: list[Point], adaptive: Point, keyed: Point) -> str:
    def x(wait_s: float) -> float:
        return round(70 + 110 * math.log10(max(wait_s, 0.1) / 0.1), 1)

    def y(share: float) -> float:
        return round(290 - 65 * math.log10(max(share, 1e-5) / 1e-5), 1)

    def text(left: float, top: float, words: str, style: str = 'text-anchor="middle"') -> str:
        return f'<text x="{left}" y="{top}" {style}>{words}</text>'

    parts = ['<rect width="660" height="345" fill="white"/>']
    for wait_s, name in [
        (0.1, "0.1 s"),
        (1, "1 s"),
        (10, "10 s"),
        (60, "1 min"),
        (600, "10 min"),
        (3600, "1 h"),
    ]:
        parts += [f'<path d="M{x(wait_s)} 30V290" stroke="#e4e4e4"/>', text(x(wait_s), 308, name)]
    for share, name in [(1e-5, "none"), (1e-4, "0.01%"), (1e-3, "0.1%"), (1e-2, "1%"), (0.1, "10%")]:
        parts += [
            f'<path d="M70 {y(share)}H640" stroke="#e4e4e4"/>',
            text(62, y(share) + 4, name, 'text-anchor="end"'),
        ]
    parts += [text(355, 332, "median wait of a window, from its end"), text(14, 18, "rows lost", "")]
    line = " ".join(f"{x(point.median_wait_s)},{y(point.lost_share)}" for point in fixed)
    parts.append(f'<polyline points="{line}" fill="none" stroke="#777" stroke-width="2"/>')
    parts.append(text(x(fixed[1].median_wait_s), y(fixed[1].lost_share) + 20, "fixed delays"))
    for point, colour, side in [(adaptive, "#b45309", -1), (keyed, "#1d4ed8", 1)]:
        left, top, anchor = x(point.median_wait_s), y(point.lost_share), "start" if side > 0 else "end"
        parts.append(f'<circle cx="{left}" cy="{top}" r="6" fill="{colour}"/>')
        parts.append(text(left + 11 * side, top + 4, point.label, f'text-anchor="{anchor}" fill="{colour}"'))
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 345" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def main() -> None:
    binary, picture, *given = (str(Path(argument).resolve()) for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(given[0]) if given else Path(folder, "cars.csv")
        if not given:
            simulate(trace)
        delays = [
            (1, "SECOND"),
            (10, "SECOND"),
            *((minutes, "MINUTE") for minutes in (1, 5, 15, 30, 45, 55, 60)),
        ]
        fixed = [
            measure(binary, trace, f"fixed, {n} {unit.lower()}", f"ts - INTERVAL '{n}' {unit}")
            for n, unit in delays
        ]
        adaptive = measure(binary, trace, "adaptive", ADAPTIVE)
        keyed = measure(binary, trace, "adaptive, by key", ADAPTIVE, ", 'scan.watermark.key' = 'key'")
    for point in [*fixed, adaptive, keyed]:
        figures = f"{point.lost_share:.3%} lost, median wait {point.median_wait_s:.1f} s"
        print(f"{point.label:18} {figures}, {point.prompt_share:.2%} by the car's next row")
    Path(picture).write_text(draw(fixed, adaptive, keyed))


if __name__ == "__main__":
    main()
