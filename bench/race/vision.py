"""Convolutional networks, with the sizes of the well-known ones."""

from collections.abc import Callable
from typing import Any

import torch
import transformers


class Logits(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # As they start, the norms do nothing, and the values would fade away or grow without end.
        for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
            norm.momentum = 1.0
        with torch.no_grad():
            model.train()(torch.randn(4, 3, 224, 224))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor]:
        return (self.model(images).logits,)


def resnet(layer_type: str, depths: list[int], widths: list[int]) -> Logits:
    config = transformers.ResNetConfig(
        layer_type=layer_type, depths=depths, hidden_sizes=widths, num_labels=1000
    )
    return Logits(transformers.ResNetForImageClassification(config))


def mobilenet() -> Logits:
    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return Logits(transformers.MobileNetV2ForImageClassification(config))


NETWORKS: dict[str, Callable[[], Logits]] = {
    "resnet18": lambda: resnet("basic", [2, 2, 2, 2], [64, 128, 256, 512]),
    "resnet50": lambda: resnet("bottleneck", [3, 4, 6, 3], [256, 512, 1024, 2048]),
    "mobilenet_v2": mobilenet,
}
