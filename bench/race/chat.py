"""The chat example against llama.cpp, on the same weights and threads."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PROGRAM = BUILD / "dev/examples/kfuse_chat"
MODEL = BUILD / "models/SmolLM2-135M-Instruct"
PROMPT = f"Explain in detail what a compiler does. {' '.join(map(str, range(1, 34)))}"
# conda-forge's is built for the oldest x86-64, so one that is built for this processor is fairer.
PEER = os.environ.get("LLAMA_BENCH", BUILD / "llama/bin/llama-bench")
TURNS = 3


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, check=True, errors="replace")


def ours(path: Path) -> tuple[list[int], list[float]]:
    """How many tokens the prompt and the reply have, and the seconds for each token of those."""
    text = run(PROGRAM, "--model", path, "--new-tokens", 65, "--repeat", 1, PROMPT).stderr
    found = re.findall(r"(\d+) tokens in ([\d.]+) ms", text)[-2:]
    return [int(n) for n, _ in found], [float(ms) / 1e3 / int(n) for n, ms in found]


def theirs(path: Path, given: int, made: int) -> list[float]:
    common = "-m", path, "-t", len(os.sched_getaffinity(0)), "-r", 1, "-o", "json"
    texts = [
        run(PEER, *common, *sizes).stdout
        for sizes in (("-p", given, "-n", 0), ("-p", 0, "-n", made, "-d", given))
    ]
    return [1 / json.loads(text)[0]["avg_ts"] for text in texts]


def perplexities(path: Path) -> dict[str, float]:
    text = ROOT / "docs/walkthrough.md"
    peer = run(Path(PEER).with_name("llama-perplexity"), "-m", path, "-f", text, "--no-escape")
    return {
        "kfuse": float(run(PROGRAM, "--model", path, "--perplexity", text).stdout.split()[-1]),
        "llama.cpp": float(re.findall(r"PPL = ([\d.]+)", peer.stdout + peer.stderr)[-1]),
    }


def race(part: str) -> dict[str, dict[str, float]]:
    figures = {}
    for kind in ("F16", "Q8_0", "Q4_0"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.gguf")
            run(sys.executable, ROOT / "examples/chat/to_gguf.py", MODEL, path, kind)
            if part == "perplexity":
                figures[kind] = perplexities(path)
                continue
            turns = []
            for _ in range(TURNS):
                counts, seconds = ours(path)
                turns.append({"kfuse": seconds, "llama.cpp": theirs(path, *counts)})
        for i, phase in enumerate(["prompt", "decoding"]):
            figures[f"{kind} {phase}"] = {
                who: statistics.median(turn[who][i] for turn in turns) for who in turns[0]
            }
    return figures
