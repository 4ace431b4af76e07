"""Checks kfuse_chat against the transformers library, which this script needs with PyTorch.

usage: check.py PATH_TO_KFUSE_CHAT MODEL_FOLDER "a prompt" [OPTION...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

TOLERANCE = 1e-3


def main(program: str, folder: str, prompt: str, *options: str) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "record.json")
        subprocess.run([program, "--model", folder, "--record", path, *options, prompt], check=True)
        record = json.loads(path.read_text())
    tokens = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [{"role": "user", "content": prompt}], add_generation_prompt=True, return_dict=False
    )
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([record["prompt"] + record["reply"][:-1]])).logits[0]
    error = (torch.tensor(record["logits"]) - logits[len(record["prompt"]) - 1 :]).abs().max()
    print(f"same {len(tokens)} tokens of the prompt: {tokens == record['prompt']}")
    print(f"largest difference over {len(record['reply'])} rows of logits: {error:.2e}")
    return 0 if error <= TOLERANCE and tokens == record["prompt"] else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) >= 4 else __doc__)
