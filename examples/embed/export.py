"""Saves a BERT sentence encoder, such as all-MiniLM-L6-v2, as model.kfuse and vocab.txt."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers

import kfuse.torch


class Embedder(torch.nn.Module):  # type: ignore[misc]
    """A sentence's embedding is the mean of its tokens', at a length of 1."""

    def __init__(self, encoder: Any) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor) -> dict[str, torch.Tensor]:
        states = self.encoder(tokens).last_hidden_state
        return {"embedding": torch.nn.functional.normalize(states.mean(1))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name at huggingface.co")
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    model = Embedder(transformers.AutoModel.from_pretrained(options.model)).eval()
    length = torch.export.Dim("length", max=model.encoder.config.max_position_embeddings)
    options.folder.mkdir(parents=True, exist_ok=True)
    example = torch.zeros(1, 8, dtype=torch.int64)
    kfuse.torch.export(
        model, (example,), options.folder / "model.kfuse", dynamic_shapes=[{1: length}]
    )
    numbers = transformers.AutoTokenizer.from_pretrained(options.model).get_vocab()
    words = "".join(f"{word}\n" for word in sorted(numbers, key=numbers.__getitem__))
    (options.folder / "vocab.txt").write_text(words, "utf-8")


if __name__ == "__main__":
    main()
