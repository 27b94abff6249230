"""What the benchmarks share: contenders that take turns, and a line that names the machine."""

import statistics
import time
from collections.abc import Callable

from tutorial_lib.training._devices import describe_machine


def print_machine() -> None:
    facts = {key: value for part in describe_machine().values() for key, value in part.items()}
    print(", ".join(f"{key} {value}" for key, value in facts.items()), flush=True)


def median_seconds(contenders: dict[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """After one turn to warm up, they take turns, so that a slow spell falls on all of them."""
    laps: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + repeats):
        for name, work in contenders.items():
            began = time.perf_counter()
            work()
            laps[name].append(time.perf_counter() - began)
    return {name: statistics.median(seconds[1:]) for name, seconds in laps.items()}
