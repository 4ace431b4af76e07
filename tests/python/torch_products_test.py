"""Products and attention under torch.compile, on the CPU."""

import math

import pytest
from conftest import TORCH_DEVICE
from torch_support import compiled, fresh_compiler, peak_bytes, torch  # noqa: F401

import kfuse as kf
import kfuse.torch

pytestmark = pytest.mark.skipif(TORCH_DEVICE != "cpu", reason="on a GPU they stay with PyTorch")
attend = torch.nn.functional.scaled_dot_product_attention


@pytest.mark.parametrize("dynamic", [False, True])
def test_linear_layers_are_one_program_that_sees_a_write_through_data(dynamic):
    layers = [torch.nn.Linear(20, 70), torch.nn.GELU(), torch.nn.Linear(70, 20, bias=False)]
    model = torch.nn.Sequential(*layers)
    fused, x = compiled(model, dynamic=dynamic), torch.randn(2, 9, 20)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(fused(x), model(x))
            layers[0].weight.data *= 2
    report = kfuse.torch.report()
    assert (report.programs, list(report.left)) == (1, [])


def test_weights_are_widened_in_their_products_but_not_after_a_write():
    def function(x, first, second):
        a, b = first.float(), second.float() * 2
        hidden = x @ a.T
        return hidden, hidden.cummax(0).values @ b.T

    def overwrites(x, weight):
        old = weight * 2
        weight[0] = 0
        return x @ old, weight + 1

    arguments = torch.randn(9, 20), torch.randn(20, 20).bfloat16(), torch.randn(20, 20).bfloat16()
    fused = compiled(function)
    torch.testing.assert_close(fused(*arguments), function(*arguments))
    launches = kf.stats().kernel_launches
    fused(*arguments)
    assert kf.stats().kernel_launches - launches == 2
    x, weight = arguments[0], torch.randn(20, 20)
    torch.testing.assert_close(compiled(overwrites)(x, weight.clone()), overwrites(x, weight))


def test_frozen_weights_are_laid_out_once_for_each_module():
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(50, 70))

        def forward(self, x, other):
            return x @ self.weight @ other

    x, other = torch.randn(9, 50), torch.randn(70, 60)
    for layer in (Layer(), Layer()):
        frozen = compiled(layer, options={"freeze": True})
        with torch.no_grad():
            for change in (lambda: None, other.neg_, layer.weight.neg_):
                change()
                before = frozen(x, other)
                torch.testing.assert_close(before, layer(x, other), rtol=1e-4, atol=1e-4)
            layer.weight.data *= 2  # It leaves the version as it was.
            torch.testing.assert_close(frozen(x, other), 2 * before, rtol=1e-4, atol=1e-3)
        torch.testing.assert_close(frozen(x, other), 2 * before, rtol=1e-4, atol=1e-3)


def mask_for(kind, queries, keys):
    seen = torch.rand(2, 1, queries, keys) > 0.3
    seen[:, :, 0] = False
    return {"bool": seen, "float": torch.where(seen, torch.randn(keys), -math.inf)[0, 0]}.get(kind)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "mask", "dtype"),
    [
        (197, 197, 2, "causal", torch.float32),
        (65, 90, 4, "causal", torch.float32),
        (90, 65, 1, "causal", torch.float64),
        (1, 45, 2, None, torch.float32),
        (70, 81, 2, "bool", torch.float32),
        (70, 81, 4, "float", torch.float32),
    ],
)
def test_attention_and_its_gradients_are_eager_modes(queries, keys, key_heads, mask, dtype, trains):
    def function(q, k, v, given):
        options = {"is_causal": mask == "causal", "scale": 0.3 if keys == 81 else None}
        return attend(q, k, v, given, enable_gqa=True, **options)

    qkv = [
        torch.randn(2, length, heads, 12, dtype=dtype, requires_grad=trains).transpose(1, 2)
        for length, heads in ((queries, 4), (keys, key_heads), (keys, key_heads))
    ]
    given = mask_for(mask, queries, keys)
    ours, theirs = compiled(function)(*qkv, given), function(*qkv, given)
    torch.testing.assert_close(ours, theirs)
    assert ours.stride() == theirs.stride()
    if trains:
        gradient = torch.randn_like(theirs)
        torch.testing.assert_close(*(torch.autograd.grad(y, qkv, gradient) for y in (ours, theirs)))
    assert len(kfuse.torch.report().left) == (trains and queries == 1)


def test_attention_of_any_length_is_one_program():
    fused = compiled(lambda x: attend(x, x, x, is_causal=True), dynamic=True)
    for length in (20, 333, 7):
        x = torch.randn(2, 3, length, 8).bfloat16()
        torch.testing.assert_close(
            fused(x), attend(*[x.double()] * 3, is_causal=True).bfloat16(), rtol=2e-2, atol=2e-2
        )
    assert kfuse.torch.report().programs <= 1


def test_training_on_long_sequences_stays_with_pytorch():
    x = torch.randn(1, 1, 1100, 4, requires_grad=True)
    ours, theirs = compiled(lambda x: attend(x, x, x))(x), attend(x, x, x)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))
    assert [why for _, why in kfuse.torch.report().left if "long sequences" in why]


@pytest.mark.parametrize(
    "function",
    [
        lambda h, w: torch.cat([(p @ w).amax(-1) for p in h.split(64)]),
        lambda h, w: sum((p @ w).softmax(-1) for p in h.split(64)),
        lambda h, w: torch.stack([(p @ w).t().relu().sum() for p in h.split(64)]),
    ],
)
def test_code_that_works_in_chunks_keeps_its_small_peak(function):
    h, w, fused = torch.randn(512, 16), torch.randn(16, 8192), compiled(function)
    torch.testing.assert_close(fused(h, w), function(h, w), rtol=1e-4, atol=1e-5)
    assert peak_bytes(fused, h, w) <= 1.25 * peak_bytes(function, h, w) + 64 * 8192 * 4


def test_a_backward_pass_frees_activations_as_it_makes_gradients():
    model = torch.nn.Sequential(
        *(part for _ in range(12) for part in (torch.nn.Linear(512, 512), torch.nn.Tanh()))
    )
    x, fused = torch.randn(512, 512), compiled(model)

    def step(module):
        module(x).sum().backward()
        model.zero_grad()

    step(fused)
    assert peak_bytes(step, fused) < 1.3 * peak_bytes(step, model)


def test_spelled_out_attention_never_holds_its_scores():
    def function(x, slopes):
        places = torch.arange(x.shape[-2])
        scores = (x @ x.mT / 8).tanh() - slopes * (places - places[:, None]).abs()
        return scores.softmax(-1) @ x

    arguments, fused = (torch.randn(1, 2, 2000, 8), torch.rand(2, 1, 1)), compiled(function)
    torch.testing.assert_close(fused(*arguments), function(*arguments))
    assert peak_bytes(fused, *arguments) < 2 * 2000 * 2000 * 4 / 4
