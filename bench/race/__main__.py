"""Races kfuse against PyTorch eager, torch.compile (Inductor), jax.jit (XLA) and NumPy, on the CPU.

It fails if a result is wrong. A missed target is reported, and is no failure.
"""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from . import gradients, report, shipping
from .array_programs import SETS, STATEMENTS
from .cliffs import CLIFFS
from .measure import PEERS, Figures, Race
from .workloads import CORE, WIDER

USUAL = [
    "tiny",
    "cache",
    "dram",
    "wider",
    "program",
    "backend",
    "torch",
    "torch-unseen",
    "products",
    "products-fused",
    "convolutions",
    "int8",
    "arrays",
    "arrays-more",
    "expressions",
    "training",
    "gradients",
    "gradient-memory",
    "cliffs",
    "small-arrays",
    "statements",
    "array-memory",
    "fusion",
    "first",
    "threads",
    "graphs",
    "tuning",
    "guards",
    "prepared",
    "models",
    "networks",
    "shipping",
    "second-process",
]
TRANSFORMERS = [
    f"{name}@{batch}" for name in ("distilgpt2", "bert", "smollm2") for batch in ("1x128", "6x50")
]
NETWORKS = [
    f"{name}@{batch}" for name in ("resnet18", "resnet50", "mobilenet_v2") for batch in (1, 8)
]


def measure(race: Race, part: str, pattern: str) -> Figures:
    def each(names: Iterable[str], method: Callable[[str], Figures]) -> Figures:
        chosen = [name for name in names if re.search(pattern, name)]
        figures: Figures = {}
        for name in chosen:
            print(f"{part} {len(figures) + 1}/{len(chosen)}: {name}", file=sys.stderr)
            figures[name] = method(name)
        return figures

    match part:
        case "threads" | "graphs" | "program" | "memory" | "int8":
            print(part, file=sys.stderr)
            return race.long_graphs() if part == "graphs" else dict(getattr(race, part)())
        case "chat" | "perplexity":
            from . import chat

            race.close()
            return chat.race(part)
        case "tuning":
            os.environ["KFUSE_CACHE_DIR"] = ""  # Or the winners would be an earlier run's.
            from . import tuning

            return each(tuning.PROGRAMS, tuning.race)
        case "guards" | "prepared":
            os.environ["KFUSE_CACHE_DIR"] = ""
            from . import programs

            return programs.guards() if part == "guards" else programs.prepared()
        case "backend":
            return each(CORE, partial(race.steady, size="tiny", engines=("backend", "inductor")))
        case "torch" | "torch-unseen" | "products" | "products-fused" | "convolutions":
            names = race.process("eager")("list_cases", part)
            return each(names, partial(race.torch_program, part=part))
        case "arrays" | "arrays-more":
            return each(SETS[part], race.array_program)
        case "expressions":
            return each(SETS[part], partial(race.array_program, engines=("kfuse", "xla")))
        case "training":
            print(part, file=sys.stderr)
            return race.training(pattern)
        case "gradients":
            return each(gradients.CASES, race.gradient_step)
        case "gradient-memory":
            return each(gradients.CASES, race.gradient_memory)
        case "cliffs":
            return each(CLIFFS, race.first_run)
        case "small-arrays":
            engines = "numpy", "kfuse", "compiled"
            return each(["loop"], partial(race.array_program, engines=engines))
        case "statements":
            return each(STATEMENTS, partial(race.array_program, engines=("numpy", "kfuse")))
        case "array-memory":
            return each(SETS["arrays"] | SETS["arrays-more"], race.array_memory)
        case "steps":
            race.close()  # Their memory is needed.
            return each(["adamw", "resnet18", "smollm2", "generate"], race.step)
        case "fusion":
            return each(race.process("kfuse")("list_cases", part), race.on_and_off)
        case "first":
            return each(CORE, race.first_call)
        case "models":
            race.close()  # Their memory is needed.
            return each(TRANSFORMERS, race.model)
        case "networks":
            race.close()
            return each(NETWORKS, partial(race.model, peers=("eager",)))
        case "shipping":
            race.close()
            return each(shipping.SHIPPED, shipping.race)
        case "second-process":
            race.close()
            return each(shipping.RECOMPILED, shipping.second_process)
        case "network-memory":
            return each(NETWORKS, race.network_memory)
        case "wider" | "wider-dram":
            return each(WIDER, partial(race.steady, size="cache" if part == "wider" else "dram"))
    return each(CORE, partial(race.steady, size=part))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=[*USUAL, "wider-dram", "steps", "memory", "network-memory", "chat", "perplexity"],
        default=USUAL,
    )
    parser.add_argument("--workloads", default="", help="a regular expression for their names")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--out", type=Path, default=Path("build/race"), help="a folder for results")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    results: Figures = {}
    with Race(options.peers) as race:
        for part in options.parts:
            if figures := measure(race, part, options.workloads):
                results[part] = figures
                (options.out / "results.json").write_text(json.dumps(results, indent=1))
    if not results:
        parser.error(f"no workload's name matches {options.workloads!r}")
    text = report.to_text(results)
    print(text)
    (options.out / "results.md").write_text(text)
    if results.keys() & {"tiny", "cache", "dram"}:
        report.draw(results, options.out / "race.svg")
    print(f"The results are in {options.out}.")


if __name__ == "__main__":
    main()
