"""Whole models at 128 tokens."""

import time
from typing import Any

import torch
import transformers

from .engines import require_vectorised_inductor


def smollm2_config() -> Any:
    return transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )


# The sizes of distilgpt2, bert-base and SmolLM2-135M. Their speed does not depend on the weights.
MODELS = {
    "distilgpt2": lambda: transformers.GPT2Model(
        transformers.GPT2Config(n_layer=6, use_cache=False)
    ),
    "bert": lambda: transformers.BertModel(transformers.BertConfig()),
    "smollm2": lambda: transformers.LlamaModel(smollm2_config()),
}


class Model:
    def __init__(self, name: str, backend: str) -> None:
        if backend == "inductor":
            require_vectorised_inductor()
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        model = MODELS[name]().eval()
        self.tokens = torch.randint(1000, 20000, (1, 128))
        expected = model(self.tokens)[0]
        self.run = (
            model if backend == "eager" else torch.compile(model, backend=backend, dynamic=False)
        )
        start = time.perf_counter()
        result = self.run(self.tokens)[0]
        self.first_seconds = time.perf_counter() - start
        self.error = float((result - expected).abs().max() / expected.abs().max())

    def time(self) -> float:
        self.run(self.tokens)
        start = time.perf_counter()
        self.run(self.tokens)
        return time.perf_counter() - start
