"""Compares the embeddings that a command prints with transformers' own."""

import argparse
import subprocess

import torch
import transformers

TOLERANCE = 1e-5
SENTENCES = [
    "",
    "A",
    "A kernel is fused, and then it's cached.",
    "  Crème BRÛLÉE\tcosts $3.50 \u2014 in 東京 or Αθήνα!\u200b ",
    "Unbelievably antidisestablishmentarian: \U0001f600 " + "x" * 101,
    *("one more word, " * count for count in (3, 8, 16, 31, 60, 127, 500)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name at huggingface.co")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    model = transformers.AutoModel.from_pretrained(options.model).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    lines = "".join(f"{each}\n" for each in SENTENCES)
    printed = subprocess.run(
        options.command, input=lines, stdout=subprocess.PIPE, encoding="utf-8", check=True
    )
    errors = []
    for sentence, line in zip(SENTENCES, printed.stdout.splitlines(), strict=True):
        tokens = tokenizer(sentence, truncation=True, max_length=512, return_tensors="pt")
        with torch.no_grad():
            mean = model(**tokens).last_hidden_state.mean(1)
        expected = torch.nn.functional.normalize(mean)[0]
        errors.append((torch.tensor(list(map(float, line.split()))) - expected).abs().max())
    worst = float(torch.stack(errors).max())
    print(f"{len(errors)} sentences differ from transformers' by at most {worst:.1e}")
    raise SystemExit(0 if worst <= TOLERANCE else 1)


if __name__ == "__main__":
    main()
