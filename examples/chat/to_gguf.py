"""Writes a folder's model as a GGUF file, which kfuse_chat and llama.cpp both read.

usage: to_gguf.py MODEL_FOLDER OUTPUT.gguf TYPE     where TYPE is such as F16, Q8_0 or Q4_0
"""

import json
import sys
from pathlib import Path

import gguf
from safetensors.torch import load_file


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, count: int) -> None:
    ids = json.loads((folder / "vocab.json").read_text())
    names = {number: token for token, number in ids.items()}
    tokens = [names.get(i, f"<|unused_{i}|>") for i in range(count)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t.startswith("<|") else kinds.NORMAL for t in tokens])
    lines = (folder / "merges.txt").read_text().splitlines()
    writer.add_token_merges([line for line in lines if not line.startswith("#version")])
    writer.add_eos_token_id(ids["<|im_end|>"])


def convert(folder: Path, path: Path, kind: str) -> None:
    config = json.loads((folder / "config.json").read_text())
    layers = config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    add_tokenizer(writer, folder, config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, tensor in load_file(folder / "model.safetensors").items():
        weight = tensor.float().numpy()
        # GGUF has the two columns that the rotary embedding turns together side by side.
        if count := heads.get(name.split(".")[-2]):
            weight = (
                weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            )
        own = gguf.GGMLQuantizationType[kind if weight.ndim == 2 else "F32"]
        writer.add_tensor(
            names.get_name(name, [".weight"]), gguf.quantize(weight, own), raw_dtype=own
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    convert(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3].upper())
