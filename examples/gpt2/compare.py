"""Checks kfuse_gpt2 against the transformers library, which this script needs with PyTorch.

usage: compare.py PATH_TO_KFUSE_GPT2 MODEL_FOLDER "some text"
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NEW_TOKENS = 40
TOLERANCE = 1e-3


def main(program: str, folder: str, text: str) -> int:
    prompt = AutoTokenizer.from_pretrained(folder)(text)["input_ids"]
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "logits")
        options = ["--new-tokens", str(NEW_TOKENS), "--logits", str(path)]
        options += ["--trace", str(Path(scratch, "trace.json"))]
        command = [program, folder, *map(str, prompt), *options]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        logits = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.float32)
    print(output.decode(errors="replace"))
    tokens = [int(word) for word in output.splitlines()[0].split()[1:]]

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        expected = model(torch.tensor([tokens[:-1]])).logits[0]
    error = (logits - expected[: len(prompt)].flatten()).abs().max().item()
    same = expected[len(prompt) - 1 :].argmax(-1).tolist() == tokens[len(prompt) :]
    print(f"largest difference over {len(prompt)} rows of logits: {error:.2e}")
    print(f"same {NEW_TOKENS} greedy tokens: {same}")
    return 0 if error <= TOLERANCE and same else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 4 else __doc__)
