"""Whole models. "bert@6x50" has a batch of 6 by 50 tokens, and "resnet18@8" one of 8 images."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from .engines import require_vectorised_inductor
from .measure import OTHER_RUNTIMES
from .vision import NETWORKS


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


# The sizes of distilgpt2, bert-base, all-MiniLM-L6-v2 and SmolLM2-135M. Their speed does not
# depend on the weights.
MODELS = {
    "distilgpt2": lambda: transformers.GPT2Model(
        transformers.GPT2Config(n_layer=6, use_cache=False)
    ),
    "bert": lambda: transformers.BertModel(transformers.BertConfig()),
    "minilm": lambda: transformers.BertModel(
        transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
    ),
    "smollm2": lambda: transformers.LlamaModel(smollm2_config()),
}


def exported(model: Any, given: Any, backend: str, path: Path) -> Callable[[Any], Any]:
    """The model in another runtime, through an ONNX file that the first of them writes."""
    if not path.exists():
        torch.onnx.export(model, (given,), path, verbose=False)
    threads = torch.get_num_threads()
    if backend == "openvino":
        import openvino

        settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda x: [torch.from_numpy(request.infer([x.numpy()])[0])]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: [torch.from_numpy(session.run(None, {name: x.numpy()})[0])]


def saved(model: Any, given: Any, path: Path) -> Callable[[Any], Any]:
    """As a program that is loaded from its file, which leaves out PyTorch's work for each call."""
    import kfuse as kf
    import kfuse.torch

    kfuse.torch.export(model, (given,), path)
    program = kf.load(path)
    run = program if len(program.results) > 1 else lambda x: [program(x)]
    return lambda x: [torch.from_numpy(np.from_dlpack(run(x.numpy())[0]))]


class Model:
    def __init__(self, name: str, backend: str, folder: str) -> None:
        if backend == "inductor":
            require_vectorised_inductor()
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        name, batch = name.split("@")
        model = (MODELS | NETWORKS)[name]().eval()
        self.given = (
            torch.randn(int(batch), 3, 224, 224)
            if name in NETWORKS
            else torch.randint(1000, 20000, tuple(map(int, batch.split("x"))))
        )
        expected = model(self.given)[0]
        self.model = self.run = model
        self.backend_seconds = 0.0
        if backend in OTHER_RUNTIMES:
            self.run = exported(model, self.given, backend, Path(folder, "model.onnx"))
        elif backend == "kfuse_frozen":
            self.run = torch.compile(
                model, backend="kfuse", dynamic=False, options={"freeze": True}
            )
        elif backend == "kfuse_saved":
            self.run = saved(model, self.given, Path(folder, "model.kfuse"))
        elif backend == "kfuse_timed":
            self.run = torch.compile(model, backend=self.timed_backend, dynamic=False)
        elif backend != "eager":
            self.run = torch.compile(model, backend=backend, dynamic=False)
        start = time.perf_counter()
        result = self.run(self.given)[0]
        self.first_seconds = time.perf_counter() - start
        self.error = float((result - expected).abs().max() / expected.abs().max())

    def timed_backend(self, module: Any, examples: list[Any]) -> Any:
        import kfuse.torch

        start = time.perf_counter()
        compiled = kfuse.torch.backend(module, examples)
        self.backend_seconds += time.perf_counter() - start
        return compiled

    def ship(self, folder: str) -> list[float]:
        """Writes its files and its input. Gives its first result's first and largest numbers."""
        import kfuse.torch

        kfuse.torch.export(self.model, (self.given,), Path(folder, "model.kfuse"))
        torch.onnx.export(self.model, (self.given,), Path(folder, "model.onnx"), verbose=False)
        np.save(Path(folder, "input.npy"), self.given.numpy())
        self.given.numpy().tofile(Path(folder, "input.bin"))
        result = self.model(self.given)[0]
        return [float(result.flatten()[0]), float(result.abs().max())]

    def time(self) -> float:
        self.run(self.given)
        start = time.perf_counter()
        self.run(self.given)
        return time.perf_counter() - start
