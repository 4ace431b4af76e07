"""The embedding example, on a small model, against an installation of the build in KFUSE_BUILD."""

import os
import string
import subprocess
import sys
from pathlib import Path

import pytest

transformers = pytest.importorskip("transformers")
EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "embed"


def run(*command):
    subprocess.run(command, check=True)


def test_both_programs_give_transformers_embeddings(tmp_path):
    pieces = [*string.ascii_lowercase, *"\u03b1\u03b8\u03b7\u03bd0123", "one", "more", "cre", "me"]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *",.'$!\u2014東", *pieces]
    words += [f"##{piece}" for piece in pieces]
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
    )
    transformers.BertModel(config).save_pretrained(tmp_path)
    transformers.BertTokenizer({word: i for i, word in enumerate(words)}).save_pretrained(tmp_path)
    saved, binaries = tmp_path / "saved", tmp_path / "build"
    run(sys.executable, EXAMPLE / "export.py", tmp_path, saved)
    run("cmake", "--install", os.environ["KFUSE_BUILD"], "--prefix", tmp_path / "kfuse")
    settings = f"-DCMAKE_PREFIX_PATH={tmp_path / 'kfuse'}", f"-DMODEL={saved / 'model.kfuse'}"
    run("cmake", "-G", "Ninja", "-S", EXAMPLE, "-B", binaries, *settings)
    run("cmake", "--build", binaries)
    files = saved / "model.kfuse", saved / "vocab.txt"
    for program in ("embed_built", "embed_loaded"):
        run(sys.executable, EXAMPLE / "compare.py", tmp_path, binaries / program, *files)
    assert b"libkfuse" not in subprocess.check_output(
        ["readelf", "--dynamic", binaries / "embed_built"]
    )
