"""Trains a small model with DistributedDataParallel, eagerly and through kfuse, and compares them.

usage: torchrun --standalone --nproc-per-node 2 ddp.py
"""

import os
import sys

import torch
from torch import distributed, nn

# This imports torch.compile's modules before the process group exists. Imported later, they keep
# the group's threads alive past destroy_process_group, and those can abort the process at exit.
import kfuse.torch

STEPS = 10
TOLERANCE = 1e-5


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.inner, self.norm, self.outer = nn.Linear(32, 128), nn.LayerNorm(64), nn.Linear(64, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        gate, value = self.inner(x).chunk(2, -1)
        return self.outer(self.norm(nn.functional.gelu(gate) * value))


def train(fused: bool) -> list[float]:
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    forward = torch.compile(model, backend="kfuse") if fused else model

    torch.manual_seed(1 + distributed.get_rank())
    inputs = torch.randn(128, 32)
    labels = inputs[:, :10].argmax(1)
    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(forward(inputs), labels)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> int:
    if "MASTER_ADDR" not in os.environ:
        sys.exit(__doc__)
    if os.environ["LOCAL_WORLD_SIZE"] == os.environ["WORLD_SIZE"]:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo")
    eager, fused = train(fused=False), train(fused=True)
    error = max(abs(a - b) for a, b in zip(eager, fused, strict=True))
    fusions = kfuse.stats().successful_fusions
    agree = error <= TOLERANCE and fusions > 0
    print(
        f"rank {distributed.get_rank()}: loss {fused[0]:.4f} to {fused[-1]:.4f} with {fusions} "
        f"fused launches; the losses {'agree' if agree else 'differ'}, by at most {error:.1e}"
    )
    distributed.destroy_process_group()
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
