"""Runs the GPT-2 example, whose path is the first argument, on tiny generated weights."""

import json
import math
import random
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

WIDTH, HEADS, LAYERS, POSITIONS, VOCABULARY = 24, 3, 2, 16, 29
CONFIG = {
    "model_type": "gpt2",
    "n_embd": WIDTH,
    "n_head": HEADS,
    "n_layer": LAYERS,
    "n_positions": POSITIONS,
    "vocab_size": VOCABULARY,
}
PROMPT = [3, 14, 15, 9, 26]


def make_weights():
    shapes = {"wte.weight": [VOCABULARY, WIDTH], "wpe.weight": [POSITIONS, WIDTH]}
    parts = {
        "ln_1": [WIDTH],
        "attn.c_attn": [WIDTH, 3 * WIDTH],
        "attn.c_proj": [WIDTH, WIDTH],
        "ln_2": [WIDTH],
        "mlp.c_fc": [WIDTH, 4 * WIDTH],
        "mlp.c_proj": [4 * WIDTH, WIDTH],
    }
    affine = {f"h.{i}.{name}": shape for i in range(LAYERS) for name, shape in parts.items()}
    for name, shape in {**affine, "ln_f": [WIDTH]}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    generator = random.Random(5)
    # Multiples of 1/256 are exact in float16 too.
    return {
        name: (shape, [generator.randint(-200, 200) / 256 for _ in range(math.prod(shape))])
        for name, shape in shapes.items()
    }


WEIGHTS = make_weights()


def safetensors(weights, prefix="transformer.", dtype="F32", misalign=0):
    index, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (shape, values) in weights.items():
        packed = struct.pack(f"<{len(values)}{'e' if dtype == 'F16' else 'f'}", *values)
        offsets = [len(data), len(data) + len(packed)]
        index[prefix + name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += packed
    text = json.dumps(index).encode()
    text += b" " * (-len(text) % 8 + misalign)
    return struct.pack("<Q", len(text)) + text + data


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def plus(a, b):
    return [x + y for x, y in zip(a, b, strict=True)]


def row(name, i):
    return WEIGHTS[name][1][i * WIDTH : (i + 1) * WIDTH]


def linear(x, name):
    weight, bias = WEIGHTS[f"{name}.weight"][1], WEIGHTS[f"{name}.bias"][1]
    return [dot(x, weight[j :: len(bias)]) + b for j, b in enumerate(bias)]


def norm(x, name):
    centred = [value - sum(x) / WIDTH for value in x]
    scale = (dot(centred, centred) / WIDTH + 1e-5) ** -0.5
    scaled = [c * scale * w for c, w in zip(centred, WEIGHTS[f"{name}.weight"][1], strict=True)]
    return plus(scaled, WEIGHTS[f"{name}.bias"][1])


def gelu(x):
    return 0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def attend(seen):
    size, mixed = WIDTH // HEADS, []
    for head in range(0, WIDTH, size):
        query = seen[-1][head : head + size]
        scores = [dot(query, qkv[WIDTH + head :][:size]) / math.sqrt(size) for qkv in seen]
        weights = [math.exp(score - max(scores)) for score in scores]
        mixed += [
            dot(weights, [qkv[2 * WIDTH + head + i] for qkv in seen]) / sum(weights)
            for i in range(size)
        ]
    return mixed


def reference_logits(tokens):
    seen, logits = [[] for _ in range(LAYERS)], []
    for position, token in enumerate(tokens):
        x = plus(row("wte.weight", token), row("wpe.weight", position))
        for i in range(LAYERS):
            seen[i].append(linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn"))
            x = plus(x, linear(attend(seen[i]), f"h.{i}.attn.c_proj"))
            inner = linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
            x = plus(x, linear([gelu(value) for value in inner], f"h.{i}.mlp.c_proj"))
        x = norm(x, "ln_f")
        logits.append([dot(x, row("wte.weight", i)) for i in range(VOCABULARY)])
    return logits


class Gpt2Test(unittest.TestCase):
    program = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.weights = self.folder / "model.safetensors"
        self.weights.write_bytes(safetensors(WEIGHTS))
        (self.folder / "config.json").write_text(json.dumps(CONFIG))
        # A space, the two bytes of an accented letter, and a number.
        vocabulary = {f"\u0120\u00c3\u00a9{i}": i for i in range(VOCABULARY)}
        (self.folder / "vocab.json").write_text(json.dumps(vocabulary))

    def run_example(self, *args):
        command = [self.program, self.folder, *map(str, args)]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, encoding="utf-8", check=False
        )

    def assert_refused(self, message, *args):
        result = self.run_example(*(args or (1, "--new-tokens", 1)))
        self.assertEqual(result.returncode, 1)
        self.assertIn(message, result.stderr)

    def test_matches_a_plain_implementation(self):
        for form in ({}, {"prefix": ""}, {"dtype": "F16"}, {"misalign": 1}):
            with self.subTest(form):
                self.weights.write_bytes(safetensors(WEIGHTS, **form))
                path = self.folder / "logits"
                result = self.run_example(*PROMPT, "--new-tokens", 11, "--logits", path)
                self.assertEqual(result.returncode, 0, result.stderr)
                lines = result.stdout.partition("\nA profile")[0].splitlines()
                tokens = [int(word) for word in lines[0].split()[1:]]
                expected = reference_logits(tokens[:-1])
                greedy = [each.index(max(each)) for each in expected[len(PROMPT) - 1 :]]
                self.assertEqual(tokens, PROMPT + greedy)
                self.assertEqual(lines[1], "text: " + "".join(f" \u00e9{i}" for i in tokens))
                logits = struct.unpack(f"<{len(PROMPT) * VOCABULARY}f", path.read_bytes())
                for i, value in enumerate(logits):
                    self.assertAlmostEqual(
                        value, expected[i // VOCABULARY][i % VOCABULARY], delta=1e-4
                    )
                self.assertEqual(len(lines), 6, "fusion changed the tokens")
                launches = {line.split()[0]: int(line.split()[1]) for line in lines[4:]}
                self.assertLess(launches["on"], 0.6 * launches["off"])

    def test_prints_a_profile_and_writes_its_trace(self):
        for options, name in (((), "gpt2-trace.json"), (("--trace", "other.json"), "other.json")):
            result = self.run_example(*PROMPT, "--new-tokens", 3, *options)
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertRegex(result.stdout, r"cpu +matmul, add")
            launches = int(result.stdout.splitlines()[4].split()[1])
            events = json.loads((self.folder / name).read_text())["traceEvents"]
            self.assertEqual(sum(event.get("cat") == "kernel" for event in events), launches)
        self.assert_refused("cannot write", 1, "--new-tokens", 1, "--trace", "no/such/folder")

    def test_a_truncated_weights_file_is_refused(self):
        whole = safetensors(WEIGHTS)
        for length in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1):
            self.weights.write_bytes(whole[:length])
            self.assert_refused("model.safetensors is truncated")

    def test_a_foreign_weights_file_is_refused(self):
        other_shape = WEIGHTS | {"wpe.weight": ([2, WIDTH], [0] * 2 * WIDTH)}
        too_short = WEIGHTS | {"ln_f.bias": ([WIDTH], [0])}
        for contents, message in (
            (b"PK\x03\x04" + bytes(200), "not a safetensors file"),
            (b"version 1\noid sha256:00\nsize 1\n", "Git LFS"),
            (struct.pack("<Q", 4) + b"{{{{", "index is not JSON"),
            (struct.pack("<Q", 7) + b'{"a":1}', "no valid data_offsets"),
            (safetensors(WEIGHTS, prefix="bert."), "has no tensor wte.weight"),
            (safetensors(WEIGHTS, dtype="I32"), '"I32"'),
            (safetensors(other_shape), "wpe.weight has shape [2,24], not [16, 24]"),
            (safetensors(too_short), "is damaged"),
        ):
            self.weights.write_bytes(contents)
            self.assert_refused(message)
        self.weights.unlink()
        self.assert_refused("cannot be opened")

    def test_a_foreign_config_is_refused(self):
        for change, message in (({"model_type": "bert"}, "bert"), ({"n_head": 0}, "n_head")):
            (self.folder / "config.json").write_text(json.dumps(CONFIG | change))
            self.assert_refused(message)

    def test_bad_arguments_are_refused(self):
        self.assert_refused("29 is outside the vocabulary", 29)
        self.assert_refused("16 positions", "[1, 2]", "--new-tokens", 15)
        self.assert_refused('"hello" is not a token id', "hello")
        self.assert_refused("needs a value", 1, "--logits")


if __name__ == "__main__":
    Gpt2Test.program = Path(sys.argv.pop(1)).resolve()
    unittest.main()
