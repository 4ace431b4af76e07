"""Runs the chat example, whose path is in KFUSE_CHAT, on a tiny model that it makes."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

ROOT = Path(__file__).resolve().parents[2]
TEMPLATE = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
    "{{ '' }}"
)


def make_model(folder, width=48, heads=6, inner=70):
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = steps.Sequence(
        [steps.Digits(individual_digits=True), steps.ByteLevel(add_prefix_space=False)]
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=["<|im_start|>", "<|im_end|>"],
        initial_alphabet=steps.ByteLevel.alphabet(),
    )
    tokenizer.train([str(ROOT / "run")], trainer)
    tokenizer.model.save(str(folder))
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)
    wrapped.chat_template = TEMPLATE
    wrapped.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=900,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=2,
        num_attention_heads=heads,
        num_key_value_heads=2,
        max_position_embeddings=300,
        initializer_range=0.2,
        rope_theta=500.0,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config).bfloat16()
    # So that no reply ends early.
    model.lm_head.weight.data[tokenizer.token_to_id("<|im_end|>")] = 0
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


def chat(folder, *args):
    command = [os.environ["KFUSE_CHAT"], "--model", folder, *args]
    return subprocess.run(command, capture_output=True, errors="replace", check=False)


def test_tokens_and_logits_are_those_of_transformers(folder):
    prompt = "It's  the 1st   build,\r\n\n they'll say:  42² naïve 日本語 🙂\t ... aaaaa  "
    command = [sys.executable, ROOT / "examples/chat/check.py", os.environ["KFUSE_CHAT"], folder]
    result = subprocess.run(
        [*command, prompt, "--new-tokens", "80"], capture_output=True, errors="replace", check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "over 80 rows" in result.stdout
    assert int(result.stderr.partition(" replays")[0].split()[-1]) > 70


def test_sampling_keeps_to_the_likeliest_and_follows_the_seed(folder, tmp_path):
    def ranks(k, seed):
        path = tmp_path / "record.json"
        options = ["--top-k", k, "--seed", seed, "--temperature", "5", "--new-tokens", "40"]
        assert chat(folder, "hello", "--record", path, *options).returncode == 0
        record = json.loads(path.read_text())
        pairs = zip(record["logits"], record["reply"], strict=True)
        return [sum(each > row[token] for each in row) for row, token in pairs]

    assert set(ranks("1", "0")) == {0}
    assert set(ranks("3", "0")) == {0, 1, 2}
    assert ranks("3", "1") == ranks("3", "1") != ranks("3", "0")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "no prompt"),
        (["hi", "--top-k", "many"], '"many" is not'),
        (["hi", "--tokens", "3"], "no option --tokens"),
        ([b"caf\xe9"], "not valid UTF-8"),
        (["7" * 400], "300 positions"),
        (["hi", "--model", "nowhere"], "nowhere cannot be opened"),
    ],
)
def test_bad_arguments_are_refused(folder, args, message):
    result = chat(folder, *args)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.fixture
def weights(folder, tmp_path):
    """The weights' file, in a copy of the model's folder."""
    return shutil.copytree(folder, tmp_path / "model") / "model.safetensors"


def split(contents):
    end = 8 + struct.unpack_from("<Q", contents)[0]
    return json.loads(contents[8:end]), contents[end:]


def joined(index, data, misalignment=0):
    text = json.dumps(index).encode()
    text += b" " * (-len(text) % 8 + misalignment)
    return struct.pack("<Q", len(text)) + text + data


def refusal(folder):
    result = chat(folder, "hi")
    assert result.returncode == 1
    return result.stderr


def first_logits(folder):
    path = folder / "record.json"
    result = chat(folder, "hello", "--new-tokens", "1", "--record", path)
    assert result.returncode == 0, result.stderr
    return torch.tensor(json.loads(path.read_text())["logits"])


def test_weights_may_be_of_any_float_dtype_and_misaligned(weights):
    from safetensors.torch import load, save

    expected = first_logits(weights.parent)
    tensors = load(weights.read_bytes())
    for dtype, misalignment in ((torch.float16, 0), (torch.float32, 1)):
        converted = save({name: tensor.to(dtype) for name, tensor in tensors.items()})
        weights.write_bytes(joined(*split(converted), misalignment))
        torch.testing.assert_close(first_logits(weights.parent), expected, atol=1e-3, rtol=0)


def test_a_truncated_weights_file_is_refused(weights):
    whole = weights.read_bytes()
    for length in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1):
        weights.write_bytes(whole[:length])
        assert "model.safetensors is truncated" in refusal(weights.parent)


def test_a_foreign_weights_file_is_refused(weights):
    index, data = split(weights.read_bytes())
    name = "model.norm.weight"

    def changed(**entry):
        return joined(index | {name: index[name] | entry}, data)

    for contents, message in (
        (b"PK\x03\x04" + bytes(200), "not a safetensors file"),
        (b"version 1\noid sha256:00\nsize 1\n", "Git LFS"),
        (struct.pack("<Q", 4) + b"{{{{", "index is not JSON"),
        (joined({"a": 1}, b""), "no valid data_offsets"),
        (joined({"bert": index[name]}, data), "has no tensor model.embed_tokens.weight"),
        (changed(dtype="I32"), '"I32"'),
        (changed(shape=[2, 24]), f"{name} has shape [2,24], not [48]"),
        (changed(data_offsets=[0, 2]), "is damaged"),
    ):
        weights.write_bytes(contents)
        assert message in refusal(weights.parent)
    weights.unlink()
    assert "model.safetensors cannot be opened" in refusal(weights.parent)


def test_a_foreign_config_is_refused(weights):
    path = weights.parent / "config.json"
    config = json.loads(path.read_text())
    for text, message in (
        (json.dumps(config | {"model_type": "bert"}), 'has model_type = "bert"'),
        (json.dumps(config | {"num_attention_heads": 0}), "needs num_attention_heads"),
        (json.dumps(config)[:-1], "is not a complete JSON object"),
    ):
        path.write_text(text)
        assert message in refusal(weights.parent)
