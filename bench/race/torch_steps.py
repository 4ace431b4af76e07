"""Whole steps of training and generating. Each gives a call, for a back end or for eager mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

from .models import smollm2_config

T = Any
Call = Callable[[], torch.Tensor]  # What it gives is compared with eager mode's.


def compiled(function: T, backend: str | None) -> T:
    return function if backend is None else torch.compile(function, backend=backend, dynamic=False)


def training(model: T, find_loss: Call, backend: str | None) -> Call:
    loss_of = compiled(find_loss, backend)

    def call() -> torch.Tensor:
        loss: T = loss_of()
        loss.backward()
        model.zero_grad()
        return torch.as_tensor(loss.detach())

    return call


def adamw_step(backend: str | None) -> Call:
    """For BERT-base's 199 tensors."""
    parameters = list(transformers.BertModel(transformers.BertConfig()).parameters())
    for each in parameters:
        each.grad = torch.randn_like(each)
    step = compiled(torch.optim.AdamW(parameters).step, backend)

    def call() -> torch.Tensor:
        step()
        return parameters[-2].detach()

    return call


def resnet_step(backend: str | None) -> Call:
    """ResNet-18, forward and backward, on 8 images of 128 by 128."""
    config = transformers.ResNetConfig(
        layer_type="basic", hidden_sizes=[64, 128, 256, 512], depths=[2, 2, 2, 2], num_labels=100
    )
    model = transformers.ResNetForImageClassification(config).train()
    images, labels = torch.randn(8, 3, 128, 128), torch.randint(100, (8,))
    return training(
        model, lambda: torch.nn.functional.cross_entropy(model(images).logits, labels), backend
    )


def llama_step(backend: str | None) -> Call:
    """SmolLM2-135M, forward and backward, on 128 tokens."""
    model = transformers.LlamaForCausalLM(smollm2_config()).train()
    tokens = torch.randint(8000, (1, 128))
    return training(model, lambda: model(tokens, labels=tokens).loss, backend)


def long_attention(tokens: int, backend: str | None) -> Call:
    attend = compiled(lambda *qkv: torch.nn.functional.scaled_dot_product_attention(*qkv), backend)
    return partial(attend, *(torch.randn(1, 4, tokens, 64) for _ in range(3)))


def generate(backend: str | None) -> Call:
    """Sixteen tokens of a small Llama, with a static cache of 1024."""
    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=6,
        num_attention_heads=9,
        num_key_value_heads=3,
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.forward = compiled(model.forward, backend)
    prompt = torch.randint(8000, (1, 8))
    cache = transformers.StaticCache(config=config, max_cache_len=1024)

    def call() -> torch.Tensor:
        cache.reset()
        tokens = model.generate(
            prompt, past_key_values=cache, min_new_tokens=16, max_new_tokens=16, do_sample=False
        )
        return torch.as_tensor(tokens)

    return call


STEPS: dict[str, Callable[[str | None], Call]] = {
    **{f"attention_{n}": partial(long_attention, n) for n in (4096, 8192)},
    "adamw": adamw_step,
    "resnet18": resnet_step,
    "smollm2": llama_step,
    "generate": generate,
}
