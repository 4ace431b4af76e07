"""The tables that the bundle ends with."""

import statistics
from collections.abc import Callable
from typing import Any

from jobs import Rows

WORKLOAD_COLUMNS = {
    **dict.fromkeys(["kfuse_us", "copy_us", "eager_us", "compiled_us", "host_us"], ".1f"),
    **dict.fromkeys(["of_copy", "achieved_occupancy", "ncu_occupancy"], ".0%"),
    "ipc": ".2f",
    "warp_efficiency": ".0%",
}
TRANSFORMER_COLUMNS = dict.fromkeys(["kfuse_us", "eager_us", "inductor_us"], ".0f")
SCHEDULE_COLUMNS = dict.fromkeys(["kfuse_us", "tuned_us", "eager_us", "inductor_us"], ".0f")


def table(title: str, rows: Rows, columns: dict[str, str]) -> list[str]:
    def line(name: str, cells: list[str]) -> str:
        widths = (max(len(column) + 2, 9) for column in columns)
        return f"{name:24}" + "".join(map(str.rjust, cells, widths))

    lines = [line(title, list(columns))]
    for name, row in rows.items():
        cells = [format(row[key], style) if key in row else "-" for key, style in columns.items()]
        lines.append(line(name, cells) + ("" if row.get("accurate", True) else "  WRONG RESULT"))
    return [*lines, ""] if rows else []


def tables(workloads: Rows, transformer: Rows, schedules: Rows) -> list[str]:
    for row in workloads.values():
        if "copy_us" in row:
            row["of_copy"] = row["copy_us"] / row["kfuse_us"]
    return [
        *{f"on {row['device']}" for row in workloads.values() if "device" in row},
        *table("workload", workloads, WORKLOAD_COLUMNS),
        *table("schedule", schedules, SCHEDULE_COLUMNS),
        *table("transformer", transformer, TRANSFORMER_COLUMNS),
    ]


def targets(workloads: Rows, transformer: Rows, schedules: Rows) -> list[str]:
    def count(target: str, rows: Rows, key: str, holds: Callable[[Any, Any], bool]) -> str:
        measured = [row for row in rows.values() if key in row and "kfuse_us" in row]
        met = sum(holds(row["kfuse_us"], row[key]) for row in measured)
        return f"{target}: {met} of {len(measured)} measured"

    everything = workloads | transformer | schedules
    gains = [
        row[peer] / row["kfuse_us"]
        for row in everything.values()
        for peer in ("compiled_us", "inductor_us")
        if peer in row and "kfuse_us" in row
    ]
    mean = f"{statistics.geometric_mean(gains):.2f}" if gains else "not measured"
    return [
        count("90% of the copy's bandwidth", workloads, "copy_us", lambda a, b: 0.9 * a <= b),
        count("no slower than eager mode", everything, "eager_us", lambda a, b: a <= b),
        count("under 4 us of host time", workloads, "host_us", lambda _, host: host < 4),
        f"1.2 times Inductor, as a geometric mean: {mean}",
    ]
