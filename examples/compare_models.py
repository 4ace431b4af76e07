"""Checks pretrained models under torch.compile(backend="kfuse") against eager mode.

usage: compare_models.py MODEL...    such as distilbert/distilgpt2 google-bert/bert-base-uncased
"""

import sys

import torch
from transformers import AutoModel

import kfuse
import kfuse.torch

LENGTHS = (128, 100, 33, 57, 200)
TOLERANCE = 1e-4  # Of the largest magnitude.


def relative_error(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    return float((ours - theirs).abs().max() / theirs.abs().max())


def check(name: str) -> bool:
    model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
    model.config.use_cache = False
    fused = torch.compile(model, backend="kfuse")
    kfuse.torch.reset_report()
    kfuse.reset_stats()
    errors, compilations = [], []
    with torch.no_grad():
        for length in LENGTHS:
            tokens = torch.randint(1000, 20000, (1, length))
            errors.append(relative_error(fused(tokens)[0], model(tokens)[0]))
            compilations.append(kfuse.stats().compilations)
    print(f"{name}\n{kfuse.torch.report()}")
    print(f"largest error in the outputs: {max(errors):.1e}")
    print(f"kernels compiled after each of the lengths {LENGTHS}: {compilations}")

    gradients = []
    for each in (fused, model):
        model.zero_grad()
        each(tokens)[0].square().mean().backward()
        # A compiled model gives zeros, and eager mode None, where a parameter has no effect.
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
        gradients.append(torch.cat([grad.flatten() for grad in grads]))
    errors.append(relative_error(*gradients))
    print(f"largest error in the gradients: {errors[-1]:.1e}\n")
    return max(errors) <= TOLERANCE


if __name__ == "__main__":
    results = [check(name) for name in sys.argv[1:]]
    sys.exit(int(not all(results)) if results else __doc__)
