"""The chat example against llama.cpp, on the same weights and threads."""

import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import gguf
import torch
from safetensors.torch import load_file

BUILD = Path(__file__).resolve().parents[2] / "build"
MODEL = BUILD / "models/SmolLM2-135M-Instruct"
PROMPT = f"Explain in detail what a compiler does. {' '.join(map(str, range(1, 34)))}"
# conda-forge's is built for the oldest x86-64, so one that is built for this processor is fairer.
PEER = os.environ.get("LLAMA_BENCH", BUILD / "llama/bin/llama-bench")
TURNS = 3


def convert(path: Path, kind: gguf.GGMLQuantizationType) -> None:
    """With no vocabulary, and each head's columns left as they are. Speed depends on neither."""
    config = json.loads((MODEL / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weight in load_file(MODEL / "model.safetensors").items():
        own = kind if weight.ndim == 2 else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(weight.to(torch.float32).numpy(), own)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, check=True, errors="replace")


def ours() -> tuple[list[int], list[float]]:
    """How many tokens the prompt and the reply have, and the seconds for each token of those."""
    program = BUILD / "dev/examples/kfuse_chat"
    text = run(program, "--model", MODEL, "--new-tokens", 65, "--repeat", 1, PROMPT).stderr
    found = re.findall(r"(\d+) tokens in ([\d.]+) ms", text)[-2:]
    return [int(n) for n, _ in found], [float(ms) / 1e3 / int(n) for n, ms in found]


def theirs(path: Path, given: int, made: int) -> list[float]:
    common = "-m", path, "-t", len(os.sched_getaffinity(0)), "-r", 1, "-o", "json"
    texts = [
        run(PEER, *common, *sizes).stdout
        for sizes in (("-p", given, "-n", 0), ("-p", 0, "-n", made, "-d", given))
    ]
    return [1 / json.loads(text)[0]["avg_ts"] for text in texts]


def race() -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.gguf") for name in ("F16", "BF16")}
        for name, path in files.items():
            convert(path, gguf.GGMLQuantizationType[name])
        turns = []
        for _ in range(TURNS):
            counts, seconds = ours()
            peers = {f"llama.cpp {name}": theirs(path, *counts) for name, path in files.items()}
            turns.append({"kfuse": seconds} | peers)
    return {
        phase: {who: statistics.median(turn[who][i] for turn in turns) for who in turns[0]}
        for i, phase in enumerate(["prompt", "decoding"])
    }
