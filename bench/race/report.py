"""The results as tables, as verdicts on the targets, and as a chart."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from .measure import OTHER_RUNTIMES, PEERS, Figures

# For each set: the geometric mean of the speed-ups over the best peer, and the least of them.
TARGETS = {
    "tiny": (2.0, 0.0),
    "cache": (1.5, 1.0),
    "dram": (1.3, 1.0),
    "wider": (1.3, 0.9),
    "torch": (1.5, 0.0),
    "torch-unseen": (1.3, 0.0),
    "products": (1.0, 0.85),
    "products-fused": (1.25, 0.9),
    "convolutions": (1.5, 0.9),
    "arrays": (1.5, 0.9),
    "arrays-more": (1.3, 0.8),
    "expressions": (1.0, 0.8),
    "gradients": (1.3, 0.0),
}
MEMORY = ("memory", "array-memory", "gradient-memory", "network-memory")
COLOURS = {"kfuse": "#1f6feb", "eager": "#b0b7c0", "inductor": "#f0883e", "xla": "#3fb950"}

Verdict = tuple[str, str, str, bool]  # What, the target, the figure, and whether that meets it.


def speed_up(times: Figures) -> float:
    return float(
        min(times[peer] for peer in (*PEERS, "frozen", "numpy") if peer in times) / times["kfuse"]
    )


def table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows]) + "\n"


def micro(seconds: float) -> str:
    return f"{seconds * 1e6:.{1 if seconds < 1e-4 else 0}f}"


def tables(results: Figures) -> Iterator[str]:
    for name, cases in results.items():
        if name.split("-")[0] in TARGETS:
            engines = list(next(iter(cases.values())))
            rows = [
                [case, *map(micro, t.values()), f"{speed_up(t):.2f}"] for case, t in cases.items()
            ]
            yield table([f"{name} (µs)", *engines, "speed-up"], rows)
    units = {"chat": ("ms a token", 1e3), "small-arrays": ("µs a step", 1e3)}
    units["statements"] = "µs", 1e3
    units["perplexity"] = "of a page of the manual", 1
    units["tuning"] = "µs", 1e6
    units["second-process"] = "s in the back end", 1
    for key, shown in (("first", ("ms", 1e3)), ("steady", ("ms", 1e3)), ("peak", ("MB", 1e-6))):
        units[f"shipping: {key}"] = shown
        shipped = {case: each[key] for case, each in results.get("shipping", {}).items()}
        results = results | {f"shipping: {key}": shipped}
    for name, (unit, scale) in (units | dict.fromkeys(MEMORY, ("MB", 1e-6))).items():
        if cases := results.get(name):
            rows = [[case, *(f"{x * scale:.2f}" for x in f.values())] for case, f in cases.items()]
            yield table([f"{name} ({unit})", *next(iter(cases.values()))], rows)
    if times := results.get("program"):
        yield table(
            ["µs", "kf.compile", "jax.jit"], [["200 tiny ops", *map(micro, times.values())]]
        )
    if times := results.get("int8"):
        yield table(["µs", *times], [["one token", *map(micro, times.values())]])
    if "backend" in results:
        rows = [[case, *map(micro, t.values())] for case, t in results["backend"].items()]
        yield table(["torch.compile on one row (µs)", "kfuse", "inductor"], rows)
    if steps := results.get("steps"):
        rows = [
            [name, *(f"{t * 1e3:.0f}" for t in times.values())] for name, times in steps.items()
        ]
        yield table(["step (ms)", *next(iter(steps.values()))], rows)
    if "fusion" in results:
        slowest = sorted(results["fusion"].items(), key=lambda case: case[1]["off"] / case[1]["on"])
        rows = [
            [case, micro(t["on"]), micro(t["off"]), f"{t['off'] / t['on']:.2f}"]
            for i, (case, t) in enumerate(slowest)
            if i < 10 or not case.startswith("random")
        ]
        yield table(["fusion (µs)", "on", "off", "speed-up"], rows)
    if cases := results.get("training"):
        rows = [
            [
                case,
                micro(f["on"]),
                micro(f["off"]),
                f"{f['off'] / f['on']:.2f}",
                f"{f['arithmetic']:.3f}",
                micro(f["program"]),
            ]
            for case, f in cases.items()
        ]
        yield table(
            ["training (µs a step)", "on", "off", "speed-up", "arithmetic", "as a Program"], rows
        )
    if cases := results.get("cliffs"):
        rows = [
            [
                case,
                *(f"{f[key] * 1e3:.0f}" for key in ("seconds", "longest_compilation")),
                f"{f['compilations']:.0f}",
            ]
            for case, f in cases.items()
        ]
        yield table(["cliffs (ms)", "first run", "longest compilation", "compilations"], rows)
    if "first" in results:
        keys = ["xla", "kfuse", "new_process", "warm_disk"]
        rows = [
            [case, *(f"{t[key] * 1e3:.1f}" for key in keys)] for case, t in results["first"].items()
        ]
        yield table(["first call (ms)", "xla", "kfuse", "in a new process", "and from disk"], rows)
    if "graphs" in results:
        rows = [
            [ops, micro(f["seconds"]), f"{f['bytes']:.0f}"] for ops, f in results["graphs"].items()
        ]
        yield table(["ops", "µs per op", "bytes per op"], rows)
    if models := results.get("models", {}) | results.get("networks", {}):
        rows = [
            [f"{name}, {backend}", f"{f['total'] * 1e3:.1f}", f"{f['first_seconds']:.1f}"]
            for name, backends in models.items()
            for backend, f in backends.items()
        ]
        yield table(["model", "a call (ms)", "first call (s)"], rows)


def at_least(what: str, target: float, figure: float, note: str = "") -> Verdict:
    return what, f"≥ {target}", f"{figure:.2f}{note}", figure >= target


def at_most(what: str, target: float, figure: float, note: str = "") -> Verdict:
    return what, f"≤ {target}", f"{figure:.2f}{note}", figure <= target


def set_verdicts(name: str, cases: Figures) -> Iterator[Verdict]:
    mean, least = TARGETS.get(name) or TARGETS[name.split("-")[0]]
    gains = {case: speed_up(times) for case, times in cases.items()}
    yield at_least(f"{name}: over the best peer", mean, statistics.geometric_mean(gains.values()))
    worst = min(gains, key=gains.__getitem__)
    if least:
        yield at_least(f"{name}: the worst", least, gains[worst], f" ({worst})")
    if name == "dram":
        ratio, worst = max((t["kfuse"] / t["copy"], case) for case, t in cases.items())
        yield at_most("dram: time over the copy's", 1.15, ratio, f" ({worst})")


def spread(what: str, mean: float, least: float, gains: Figures) -> Iterator[Verdict]:
    yield at_least(what, mean, statistics.geometric_mean(gains.values()))
    worst = min(gains, key=gains.__getitem__)
    yield at_least(f"{what}: the worst", least, gains[worst], f" ({worst})")


def over_runtimes(cases: Figures, ours: str) -> Figures:
    return {
        name: min(f[who]["total"] for who in OTHER_RUNTIMES) / f[ours]["total"]
        for name, f in cases.items()
    }


def model_verdicts(cases: Figures) -> Iterator[Verdict]:
    gains = {
        name: speed_up({who: figures["total"] for who, figures in f.items()})
        for name, f in cases.items()
    }
    yield from spread("transformers, over eager mode and Inductor", 1.25, 1.0, gains)
    for how in ("frozen", "saved"):
        gain = statistics.geometric_mean(over_runtimes(cases, f"kfuse_{how}").values())
        yield at_least(f"{how} transformers, over ONNX Runtime and OpenVINO", 1.05, gain)
    gain, worst = min(
        (f["inductor"]["first_seconds"] / f["kfuse"]["first_seconds"], name)
        for name, f in cases.items()
    )
    yield at_least("transformers: cold compile, over Inductor's", 3, gain, f" ({worst})")


def highest(what: str, target: float, cases: Figures, key: str) -> Verdict:
    figure, case = max((figures[key], case) for case, figures in cases.items())
    return at_most(what, target, figure, f" ({case})")


def training_verdicts(cases: Figures) -> Iterator[Verdict]:
    gains = {case: f["off"] / f["on"] for case, f in cases.items()}
    yield at_least("training: over fusion off", 1.4, statistics.geometric_mean(gains.values()))
    worst = min(gains, key=gains.__getitem__)
    yield at_least("training: the worst", 1.1, gains[worst], f" ({worst})")
    derived = [f["on"] / f["program"] for f in cases.values()]
    what, note = "training: grad of a Program, over autograd", f" (least {min(derived):.2f})"
    yield at_least(what, 1.1, statistics.geometric_mean(derived), note)
    yield highest("training: arithmetic, over fusion off", 1.02, cases, "arithmetic")
    yield highest("training: compilations after the second step", 0, cases, "late_compilations")


def torch_verdicts(cases: Figures) -> Iterator[Verdict]:
    mean = statistics.geometric_mean(map(speed_up, cases.values()))
    yield at_least("both PyTorch sets: over the best peer", 1.7, mean)
    gain, worst = min((t["inductor"] / t["kfuse"], case) for case, t in cases.items())
    yield at_least("both PyTorch sets: the worst, over Inductor", 0.95, gain, f" ({worst})")


def verdicts(results: Figures) -> Iterator[Verdict]:
    if cases := results.get("training"):
        yield from training_verdicts(cases)
    if cases := results.get("cliffs"):
        yield highest("cliffs: the first run (s)", 0.3, cases, "seconds")
        yield highest("cliffs: one kernel's compilation (s)", 0.15, cases, "longest_compilation")
    for name, cases in results.items():
        if name.split("-")[0] in TARGETS:
            yield from set_verdicts(name, cases)
    if cases := results.get("torch", {}) | results.get("torch-unseen", {}):
        yield from torch_verdicts(cases)
    if times := results.get("int8"):
        for kind in ("int8", "4-bit"):
            gain = times["float32"] / times[kind]
            yield at_least(f"one token: {kind} weights over float32", 2.8, gain)
    if gains := [t["usual"] / t["tuned"] for t in results.get("tuning", {}).values()]:
        extremes = f" (from {min(gains):.2f} to {max(gains):.2f})"
        yield at_least("tuned, over not", 1, statistics.geometric_mean(gains), extremes)
    if times := results.get("guards"):
        what = "a replay with 100 closed-over weights, over one without their guards"
        yield at_most(what, 1.15, times["guarded"] / times["unguarded"])
    if f := results.get("prepared"):
        note = f" (it compiled {f['kernels']} in {f['seconds']:.1f} s)"
        yield at_most("compilations after prepare, at 512 lengths", 0, f["late"], note)
    if times := results.get("program"):
        yield at_least("200 tiny ops, over jax.jit", 2, times["xla"] / times["kfuse"])
    if gains := [t["inductor"] / t["backend"] for t in results.get("backend", {}).values()]:
        what = "torch.compile on one row, over Inductor"
        yield at_least(what, 1.2, statistics.geometric_mean(gains), f" (least {min(gains):.2f})")
    if gains := [t["off"] / t["on"] for t in results.get("fusion", {}).values()]:
        note = f" (geometric mean {statistics.geometric_mean(gains):.2f})"
        yield at_least("fusion on over off: the worst", 0.9, min(gains), note)
    for name, times in results.get("steps", {}).items():
        if target := {"resnet18": 1.3, "smollm2": 1.15}.get(name):
            yield at_least(f"{name}, a training step: over the best peer", target, speed_up(times))
        elif "eager" in times:
            target = 1.5 if name == "adamw" else 1
            yield at_least(f"{name}: over eager mode", target, times["eager"] / times["kfuse"])
    for phase, times in results.get("chat", {}).items():
        target = 1.0 if "F16" in phase else 1.1 if "prompt" in phase else 1.05
        yield at_least(
            f"chat, {phase}: over llama.cpp", target, times["llama.cpp"] / times["kfuse"]
        )
    for kind, f in results.get("perplexity", {}).items():
        distance = 100 * abs(f["kfuse"] / f["llama.cpp"] - 1)
        yield at_most(f"chat, {kind}: perplexity's distance from llama.cpp's (%)", 1, distance)
    for times in results.get("small-arrays", {}).values():
        yield at_most("ten elements: time over NumPy's", 1.5, times["kfuse"] / times["numpy"])
        yield at_least("and with kf.compile, over NumPy", 3, times["numpy"] / times["compiled"])
    if cases := results.get("statements"):
        ratio, worst = max((f["kfuse"] / f["numpy"], case) for case, f in cases.items())
        yield at_most("a small statement: time over NumPy's", 1.5, ratio, f" ({worst})")
    if peaks := results.get("array-memory"):
        ratio, worst = max((f["kfuse"] / max(f["numpy"], 1), case) for case, f in peaks.items())
        yield at_most("array programs: memory over NumPy's", 1, ratio, f" ({worst})")
    if peaks := results.get("gradient-memory"):
        ratio, worst = max((f["kfuse"] / max(f["eager"], 1), case) for case, f in peaks.items())
        yield at_most("kf.grad: memory over eager PyTorch's", 1, ratio, f" ({worst})")
    if memory := results.get("memory"):
        growth = memory["attention_8192"]["kfuse"] / memory["attention_4096"]["kfuse"]
        yield at_most("attention's memory, at twice the length", 2.1, growth)
        step = memory["smollm2"]
        yield at_most(
            "smollm2, a training step: memory over eager's", 1, step["kfuse"] / step["eager"]
        )
    if first := list(results.get("first", {}).values()):
        for what, key, target in (("nothing cached", "kfuse", 4), ("from disk", "warm_disk", 20)):
            gain = statistics.median(t["xla"] / t[key] for t in first)
            yield at_least(f"first call, {what}, over XLA's", target, gain)
        yield at_most(
            "compilations with a warm disk cache", 0, sum(t["warm_compilations"] for t in first)
        )
    if threads := results.get("threads"):
        note = f" (two separate engines: {threads['1'] / threads['apart']:.2f})"
        yield at_least("two threads over one", 1.8, threads["1"] / threads["2"], note)
    for key, what in (("seconds", "time"), ("bytes", "memory")):
        if per_op := [figures[key] for figures in results.get("graphs", {}).values()]:
            yield at_most(f"long graphs: spread of {what} per op", 1.5, max(per_op) / min(per_op))
    if cases := results.get("models"):
        yield from model_verdicts(cases)
    if cases := results.get("networks"):
        what = "frozen networks, over ONNX Runtime and OpenVINO"
        yield from spread(what, 1.1, 0.9, over_runtimes(cases, "kfuse_frozen"))
        what = "saved networks, over ONNX Runtime and OpenVINO"
        yield from spread(what, 1.1, 0.9, over_runtimes(cases, "kfuse_saved"))
    if peaks := results.get("network-memory"):
        ratio, worst = max((f["kfuse"] / max(f["eager"], 1), case) for case, f in peaks.items())
        yield at_most("networks: memory over eager mode's", 1, ratio, f" ({worst})")
    for case, figures in results.get("shipping", {}).items():
        yield from shipping_verdicts(case, figures)
    for case, times in results.get("second-process", {}).items():
        what = f"{case}: the back end's time in a second process, over the first's"
        yield at_most(what, 0.1, times["second"] / times["first"])


def shipping_verdicts(case: str, figures: Figures) -> Iterator[Verdict]:
    first, steady, peak = figures["first"], figures["steady"], figures["peak"]
    gain = first["onnxruntime"] / first["loaded"]
    yield at_least(f"{case}: file to first result, over ONNX Runtime", 1, gain)
    yield at_most(f"{case}: seconds from file to first result", 0.5, first["loaded"])
    for who in ("loaded", "built"):
        yield at_least(f"{case}: {who}, over torch.compile", 1, steady["compiled"] / steady[who])
        share = peak[who] / peak["onnxruntime"]
        yield at_most(f"{case}: {who}, peak memory over ONNX Runtime's", 1, share)
    if case.startswith("minilm"):
        yield at_most(f"{case}: MB of the built executable", 3, figures["executable"] / 1e6)
        late = first["built"] - steady["built"]
        yield at_most(f"{case}: ms that a built first result is late", 20, late * 1e3)


def to_text(results: Figures) -> str:
    rows = [[*verdict[:3], "yes" if verdict[3] else "**no**"] for verdict in verdicts(results)]
    return "\n".join([*tables(results), table(["What", "Target", "Measured", "Met"], rows)])


def draw(results: Figures, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    sizes = [size for size in ("tiny", "cache", "dram") if size in results]
    figure = Figure(figsize=(1 + 3 * len(sizes), 4.2), layout="constrained")
    for plot, size in zip(
        figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0], sizes, strict=True
    ):
        cases = results[size]
        engines = [engine for engine in COLOURS if engine in next(iter(cases.values()))]
        for i, engine in enumerate(engines):
            speeds = [speed_up(t) * t["kfuse"] / t[engine] for t in cases.values()]
            places = [row + 0.2 * (i - 1.5) for row in range(len(cases))]
            plot.barh(places, speeds, 0.2, color=COLOURS[engine], label=engine)
        plot.axvline(1, color="black", linewidth=0.6)
        plot.set(title=f"{size} size", yticks=range(len(cases)), yticklabels=list(cases))
        plot.set_ylim(len(cases) - 0.5, -0.5)
    figure.supxlabel("speed, with the best peer's as 1 (longer is faster)", fontsize="medium")
    figure.legend(*plot.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "race"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
