"""The chat example on GGUF files of a tiny model. It needs KFUSE_CHAT, as chat_test.py does."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest
from chat_test import ROOT, chat, make_model, torch, transformers

gguf = pytest.importorskip("gguf")
TYPES = gguf.GGMLQuantizationType


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"), width=256, heads=4, inner=96)


@pytest.fixture(scope="module")
def files(folder):
    paths = {kind: folder / f"{kind}.gguf" for kind in ("BF16", "Q8_0", "Q4_0", "Q4_1")}
    for kind, path in paths.items():
        subprocess.run(
            [sys.executable, ROOT / "examples/chat/to_gguf.py", folder, path, kind], check=True
        )
    return paths


def recorded(model, tmp_path, *options, prompt="hello there"):
    path = tmp_path / "record.json"
    result = chat(model, prompt, "--new-tokens", "3", "--top-k", "1", "--record", path, *options)
    assert result.returncode == 0, result.stderr
    return json.loads(path.read_text())


def reference(folder, kind, head=None):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for weight in (each for each in model.parameters() if each.ndim == 2):
        rounded = gguf.dequantize(gguf.quantize(weight.detach().numpy(), TYPES[kind]), TYPES[kind])
        weight.data = torch.from_numpy(rounded)
    if head is not None:
        model.lm_head.weight = torch.nn.Parameter(torch.from_numpy(head))
    return model.requires_grad_(False)


def error_of(record, model):
    logits = model(torch.tensor([record["prompt"] + record["reply"][:-1]])).logits[0]
    exact = logits[len(record["prompt"]) - 1 :]
    return (torch.tensor(record["logits"]) - exact).abs().max() / exact.abs().max()


def rewritten(source, path, values=None, tensors=None):
    reader = gguf.GGUFReader(source)
    given = {k: f.contents() for k, f in reader.fields.items() if not k.startswith("GGUF.")}
    given |= values or {}
    writer = gguf.GGUFWriter(path, given.pop("general.architecture"))
    for key, value in given.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    own = {each.name: (np.array(each.data), each.tensor_type) for each in reader.tensors}
    for name, (data, kind) in (own | (tensors or {})).items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("kind", ["BF16", "Q8_0", "Q4_0", "Q4_1"])
def test_logits_are_those_of_the_rounded_weights(folder, files, kind, tmp_path):
    record = recorded(files[kind], tmp_path, "--exact")
    assert record["prompt"] == recorded(folder, tmp_path)["prompt"]
    assert error_of(record, reference(folder, kind)) < 1e-3


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_a_prompts_activations_are_rounded_to_8_bits(folder, files, kind, tmp_path):
    plain, model = reference(folder, kind), reference(folder, kind)

    def round_prompt(_, given):
        x = given[0].clone()
        groups = x[0, : len(record["prompt"])].unflatten(-1, (-1, 32))
        scales = groups.abs().amax(-1, keepdim=True) / 127
        groups.copy_((groups / scales).nan_to_num().round() * scales)
        return x

    for layer in model.model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(round_prompt)
    # One value that rounds the other way changes many later ones, so it takes the best of a few.
    ratios = []
    for prompt in ("hello there", "hi", "what is a kernel?", "why"):
        record = recorded(files[kind], tmp_path, prompt=prompt)
        ratios.append(error_of(record, model) / error_of(record, plain))
    assert min(ratios) < 0.25


def test_an_output_layer_may_be_in_q6_k(folder, files, tmp_path):
    blocks = np.random.default_rng(0).integers(0, 256, (900, 210), np.uint8)
    blocks[:, 208:] = np.array([1e-3], np.float16).view(np.uint8)
    path = rewritten(
        files["Q4_0"], tmp_path / "m.gguf", {}, {"output.weight": (blocks, TYPES.Q6_K)}
    )
    model = reference(folder, "Q4_0", gguf.dequantize(blocks, TYPES.Q6_K))
    assert error_of(recorded(path, tmp_path, "--exact"), model) < 1e-3


def test_a_folder_is_quantised_about_as_gguf_would(folder, tmp_path):
    errors = {
        kind: error_of(recorded(folder, tmp_path, "--quantize", kind), reference(folder, "BF16"))
        for kind in ("q8_0", "Q4_0")
    }
    assert 1e-3 < errors["q8_0"] < errors["Q4_0"] / 4


def test_perplexity_is_that_of_each_pieces_second_half(folder, files, tmp_path):
    text = tmp_path / "text"
    text.write_text((ROOT / "run").read_text()[:1500])
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text.read_text()).input_ids
    pieces = torch.tensor(ids[: len(ids) // 300 * 300]).view(-1, 300)
    logits = reference(folder, "Q8_0")(pieces).logits
    loss = torch.nn.functional.cross_entropy(
        logits[:, 150:-1].flatten(0, 1), pieces[:, 151:].flatten()
    )
    printed = chat(files["Q8_0"], "--exact", "--perplexity", text).stdout
    assert float(printed.split()[-1]) == pytest.approx(loss.exp().item(), rel=1e-2)


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(files, tmp_path):
    tokens = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"<0x{i:02X}>" for i in range(256)),
        "▁",
        "a",
        "b",
        "ab",
        "▁a",
        "ba",
    ]
    tokens += [f"unused{i}" for i in range(900 - len(tokens))]
    scores = [{"ab": -2.0, "▁a": -3.0, "ba": -1.0}.get(each, -9.0) for each in tokens]
    values = {"model": "llama", "tokens": tokens, "scores": scores}
    values["token_type"] = [2, 3, 3] + [6] * 256 + [1] * 641
    path = rewritten(
        files["Q8_0"], tmp_path / "m.gguf", {f"tokenizer.ggml.{k}": v for k, v in values.items()}
    )
    pieces = " ".join(tokens[i] for i in recorded(path, tmp_path, prompt="aba é")["prompt"])
    assert re.fullmatch(r"<s> ▁ <0x5B> .* <0x5D> ▁a ba ▁ <0xC3> <0xA9> ▁ <0x5B> .*", pieces)


def test_damaged_and_foreign_files_are_refused(files, tmp_path):
    whole, path = files["Q8_0"].read_bytes(), tmp_path / "m.gguf"

    def refusal():
        result = chat(path, "hi")
        assert result.returncode == 1
        return result.stderr

    assert "cannot be opened" in refusal()
    for contents, message in (
        *(
            (whole[:length], "is truncated")
            for length in (0, 6, 30, 5000, len(whole) // 2, len(whole) - 64)
        ),
        (whole[: len(whole) // 2].ljust(len(whole), b"\0"), "damaged or incomplete"),
        (whole[:-30_000] + b"\xff" * 4096 + whole[-25_904:], "not finite"),
        (b"PK\x03\x04" + bytes(200), "not a GGUF file"),
        (b"GGUF\x07" + whole[5:], "version 7"),
        (whole[:24] + b"\xff" * 8 + whole[32:], "runs past its end"),
    ):
        path.write_bytes(contents)
        assert message in refusal()
    k_quant = {"token_embd.weight": (np.zeros((900, 144), np.uint8), TYPES.Q4_K)}
    for values, tensors, message in (
        ({"general.architecture": "gemma"}, {}, '"gemma"'),
        ({"llama.block_count": 3}, {}, "has no tensor blk.2"),
        ({"llama.block_count": 1}, {}, "more layers"),
        ({"llama.rope.freq_base": 0.0}, {}, "not finite"),
        ({"llama.feed_forward_length": 64}, {}, "has shape [96, 256], not [64, 256]"),
        ({"tokenizer.ggml.tokens": 5}, {}, "no proper list"),
        ({"tokenizer.ggml.pre": "other"}, {}, "smollm and llama-bpe"),
        ({}, k_quant, "as type 12"),
    ):
        rewritten(files["Q8_0"], path, values, tensors)
        assert message in refusal()
