"""Convolutions, their neighbours and quantised products, through torch.compile and by name."""

import copy

import numpy as np
import pytest
from conftest import TORCH_DEVICE
from torch_support import compiled, fresh_compiler, torch  # noqa: F401

import kfuse as kf
import kfuse.torch

nn, F = torch.nn, torch.nn.functional
on_cpu = pytest.mark.skipif(TORCH_DEVICE != "cpu", reason="a GPU's convolutions stay with PyTorch")


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 96, 3, 2, 1, bias=False),
            nn.BatchNorm2d(96),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
        )
        self.block = nn.Sequential(
            *(nn.Conv2d(96, 128, 1), nn.BatchNorm2d(128, affine=False), nn.SiLU()),
            *(nn.Conv2d(128, 128, 3, padding=1, groups=128), nn.Conv2d(128, 96, 3, padding="same")),
        )
        self.up = nn.ConvTranspose2d(96, 5, 3, 2, 1, 1)
        for norm in (self.stem[1], self.block[1]):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = self.stem(x)
        return F.interpolate(self.up(x + self.block(x)), scale_factor=1.5, mode="bilinear")


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max().item() + 1e-5)
    assert ours.stride() == theirs.stride()


@on_cpu
@pytest.mark.parametrize("freeze", [False, True])
def test_a_network_is_one_program_and_follows_its_weights(freeze):
    model, x = Network().eval(), torch.randn(2, 3, 30, 26)
    fused = compiled(model, options={"freeze": freeze})
    with torch.no_grad():
        for change in (
            lambda: None,
            model.stem[1].running_mean.neg_,
            model.block[0].weight.data.neg_,
        ):
            change()
            close(fused(x), model(x))
    assert (kfuse.torch.report().programs, kfuse.torch.report().left) == (1, {})


@on_cpu
def test_a_network_takes_any_size_and_layout():
    model = Network().eval()
    fused = compiled(model.block, dynamic=True)
    with torch.no_grad():
        for shape in ((2, 96, 5, 7), (3, 96, 9, 4)):
            x = torch.randn(shape).contiguous(memory_format=torch.channels_last)
            close(fused(x), model.block(x))
    assert not kfuse.torch.report().left


@on_cpu
def test_a_training_step_has_eager_modes_gradients():
    model, x = Network().double(), torch.randn(2, 3, 18, 18, dtype=torch.float64)
    twin = copy.deepcopy(model)
    compiled(model)(x).square().sum().backward()
    twin(x).square().sum().backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    assert kfuse.torch.report().lowered["aten.convolution_backward.default"] == 5


@on_cpu
def test_integer_products_are_lowered():
    def both(a, b, x, scales):
        return torch._int_mm(a, b.T), torch._weight_int8pack_mm(x, b, scales)

    a, b = (torch.randint(-128, 128, (n, 64), dtype=torch.int8) for n in (20, 32))
    given = a, b, torch.randn(3, 64), torch.rand(32)
    torch.testing.assert_close(compiled(both)(*given), both(*given), rtol=1e-5, atol=1e-3)
    assert not kfuse.torch.report().left


@on_cpu
def test_activations_that_are_quantised_meet_weights_that_stay_narrow():
    def product(x, w):
        unsigned = (x.round().clamp(-128, 127).to(torch.int32) + 128).to(torch.uint8)
        return torch._int_mm(unsigned, w) - 128 * w.sum(0, keepdim=True, dtype=torch.int32)

    given = torch.randn(64, 1024) * 50, torch.randint(-128, 128, (1024, 1024), dtype=torch.int8)
    fused = compiled(product)
    assert torch.equal(fused(*given), product(*given))
    with kf.profile() as profile:
        fused(*given)
    assert sum(record.bytes for record in profile.records()) < 4 * 1024 * 1024


@on_cpu
@pytest.mark.parametrize("outputs", [16, 128, 144])
@pytest.mark.parametrize("rows", [1, 9])
def test_pytorchs_own_four_bit_weights_are_lowered(outputs, rows):
    aten = torch.ops.aten
    steps = torch.randint(16, (outputs, 128), dtype=torch.int32)
    packed = aten._convert_weight_to_int4pack_for_cpu(steps, 1)

    def product(x, weights, scales_and_zeros):
        return aten._weight_int4pack_mm_for_cpu(x, weights, 32, scales_and_zeros)

    given = torch.randn(rows, 128), packed, torch.rand(4, outputs, 2)
    torch.testing.assert_close(compiled(product)(*given), product(*given), rtol=1e-5, atol=1e-3)
    assert not kfuse.torch.report().left


@on_cpu
def test_weights_that_are_unpacked_by_hand_share_their_products_kernel():
    def product(x, packed, scales):
        steps = torch.cat([packed & 15, packed >> 4], -1).float() - 8
        return x @ (steps * scales).flatten(1).T

    packed = torch.randint(256, (96, 8, 16), dtype=torch.uint8)
    given, fused = (torch.randn(1, 256), packed, torch.rand(96, 8, 1)), compiled(product)
    close(fused(*given), product(*given))
    with kf.profile() as profile:
        fused(*given)
    assert len(profile.records()) == 1


@pytest.mark.parametrize(
    ("padding", "widths"),
    [
        ("same", (1, 2, 1, 1)),
        ("valid", (0,) * 4),
        ([(2, 0), 1], (1, 1, 2, 0)),
        (np.int64(1), (1,) * 4),
    ],
)
def test_padding_may_be_a_word_or_pairs(padding, widths):
    x, w = torch.randn(1, 2, 5, 6, device="cpu"), torch.randn(3, 2, 3, 4, device="cpu")
    ours = kf.conv(x.numpy(), w.numpy(), padding=padding)
    torch.testing.assert_close(torch.from_dlpack(ours), F.conv2d(F.pad(x, widths), w))


def test_bad_padding_and_packing_are_named():
    x = np.ones((1, 1, 4), np.float32)
    with pytest.raises(kf.Error, match="stride of 1"):
        kf.conv(x, x, stride=2, padding="same")
    with pytest.raises(kf.Error, match="a number or a pair"):
        kf.conv(x, x, padding=[(1, 2, 3)])
    with pytest.raises(kf.Error, match="pairs or halves"):
        kf.quantize(x, packing="thirds")


def test_a_quantised_product_has_gradients_for_its_activations_and_scales():
    random = np.random.default_rng(0)
    x, w = random.standard_normal((3, 64), np.float32), random.standard_normal((5, 64), np.float32)
    values, scales = kf.quantize(w, bits=4, group_size=32)
    steps = np.asarray(kf.dequantize(values, np.ones((5, 2), np.float32), bits=4))

    def total(x, scales):
        return kf.sum(kf.quantized_matmul(x, values, scales, bits=4))

    for_x, for_scales = kf.grad(total, (0, 1))(kf.asarray(x), scales)
    wide = steps * np.repeat(np.asarray(scales), 32, 1)
    np.testing.assert_allclose(wide, w, atol=np.abs(w).max() / 8)
    np.testing.assert_allclose(for_x, np.tile(wide.sum(0), (3, 1)), atol=1e-5)
    np.testing.assert_allclose(for_scales, (steps * x.sum(0)).reshape(5, 2, 32).sum(2), atol=1e-4)
