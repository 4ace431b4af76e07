"""kfuse.torch.export, against eager mode at other sizes than the examples'."""

import numpy as np
import pytest
from conftest import need

import kfuse as kf

torch = need("torch")
nn, functional, Dim = torch.nn, torch.nn.functional, torch.export.Dim
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "vocab_size": 100,
}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *x):
        return self.function(*x)


@pytest.fixture
def exported(tmp_path):
    def export(model, *args, **options):
        model = model if isinstance(model, nn.Module) else Function(model)
        if isinstance(model, Function) and "dynamic_shapes" in options:
            options["dynamic_shapes"] = (tuple(options["dynamic_shapes"]),)
        need("kfuse.torch").export(model, args, tmp_path / "model.kfuse", **options)
        return kf.load(tmp_path / "model.kfuse")

    return export


def close(found, expected):
    found = found if isinstance(found, tuple) else (found,)
    for a, b in zip(found, torch.utils._pytree.tree_leaves(expected), strict=True):
        torch.testing.assert_close(torch.from_dlpack(a), b.detach(), rtol=1e-4, atol=1e-5)


def test_an_encoder_takes_any_batch_and_length(exported):
    transformers = need("transformers")
    model = transformers.BertModel(transformers.BertConfig(**SMALL)).eval()
    axes = {0: Dim("batch"), 1: Dim("length", max=512)}
    ones = torch.ones(2, 9, dtype=torch.int64)
    f = exported(
        model,
        ones,
        kwargs={"attention_mask": ones.clone()},
        dynamic_shapes={"input_ids": axes, "attention_mask": axes},
    )
    assert [(x.name, x.axes) for x in f.inputs] == [
        (name, ["batch", "length"]) for name in ("input_ids", "attention_mask")
    ]
    assert [x.name for x in f.results] == ["last_hidden_state", "pooler_output"]
    for shape in (1, 1), (1, 512), (3, 20):
        tokens, mask = torch.randint(100, shape), (torch.rand(shape) < 0.8).long()
        close(f(tokens.numpy(), attention_mask=mask.numpy()), model(tokens, mask))
    for tokens, mask, why in [
        ((1, 513), (1, 513), "length is 513, and has to be from . to 512"),
        ((2, 5), (1, 5), "axis 0 of attention_mask, which is batch, is 1, and has to be 2"),
    ]:
        with pytest.raises(kf.Error, match=why):
            f(np.ones(tokens, np.int64), np.ones(mask, np.int64))


def test_a_size_of_one_is_refused_where_it_would_differ(exported):
    x = torch.ones(3, 2)
    f = exported(lambda x: x.squeeze(0).softmax(0), x, dynamic_shapes=[{0: Dim("batch")}])
    close(f(x[:2]), x[:2] / 2)
    with pytest.raises(kf.Error, match="squeeze was traced to keep, is 1"):
        f(x[:1])
    with pytest.raises(kf.Error, match="batch is 1"):
        exported(torch.relu, x, dynamic_shapes=[{0: Dim("batch", min=2)}])(x[:1])


def test_a_branch_on_a_size_of_one_is_refused_only_for_that_size(exported):
    def function(x):
        return x * 2 if x.shape[1] > 1 else x + 100

    x = torch.ones(3, 4)
    f = exported(function, x, dynamic_shapes=[{0: Dim("batch"), 1: Dim("length")}])
    close(f(x[:1, :2]), function(x[:1, :2]))
    with pytest.raises(kf.Error, match="length is 1"):
        f(x[:, :1])


def test_exporting_leaves_the_model_as_it_was(exported):
    model = Function(lambda x: x + model.total.add_(1))
    model.register_buffer("total", torch.zeros(()))
    f = exported(model, torch.ones(3), dynamic_shapes=[{0: Dim("n")}])
    assert model.total == 0
    close(f(torch.ones(1), **f.new_state()), torch.full((1,), 2.0))


def test_a_static_cache_becomes_state(exported):
    transformers = need("transformers")
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, num_key_value_heads=2))
    model.eval().generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 32},
    )
    step = need("transformers.integrations.executorch").TorchExportableModuleWithStaticCache(model)
    count = Dim("count", max=31)
    f = exported(
        step,
        kwargs={"input_ids": torch.tensor([[1, 2, 3]]), "cache_position": torch.arange(3)},
        dynamic_shapes={"input_ids": {1: count}, "cache_position": {0: count}},
    )
    tokens = torch.randint(100, (2, 1, 8))
    states = [f.new_state(), f.new_state()]
    assert {"key_cache_0", "value_cache_0"} <= states[0].keys()
    for first, end in (0, 5), (5, 6), (6, 8):
        for text, state in zip(tokens, states, strict=True):
            close(
                f(text[:, first:end], torch.arange(first, end), **state),
                model(text).logits[:, first:end],
            )
    with pytest.raises(kf.Error, match="new_state"):
        f(tokens[0], torch.arange(8))


def test_writes_happen_in_the_order_of_eager_mode(exported):
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(3))
            self.register_buffer("last", torch.zeros(3))

        def forward(self, x):
            before = self.total.clone()
            self.total += x
            change = x - self.last
            self.last.copy_(x)
            x *= 2
            return before, self.total + 0, change

    model = Counting()
    f = exported(model, torch.ones(3))
    state, calls = f.new_state(), []
    for x in torch.randn(4, 3):
        given = kf.asarray(x.numpy().copy())
        calls.append((f(given, **state), model(x)))
        close(given, x)
    for found, expected in calls:
        close(found, expected)


def test_a_cnn_has_its_norms_folded_and_takes_other_images(exported):
    model = nn.Sequential(
        *(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 128, 3),
            nn.BatchNorm2d(128),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ),
        *(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Upsample(scale_factor=1.5)),
        *(
            nn.ConvTranspose2d(128, 4, 2, 2),
            nn.AdaptiveAvgPool2d(7),
            nn.AvgPool2d(2, 2, 1, True),
            nn.AvgPool2d(3, 2, 0, True),
        ),
    )
    model(torch.randn(4, 3, 16, 16))
    f = exported(
        model.eval(), torch.randn(2, 3, 16, 16), dynamic_shapes=[dict.fromkeys((0, 2, 3), Dim.AUTO)]
    )
    assert len(f.constants) == 4
    for x in torch.randn(1, 3, 16, 16), torch.randn(3, 3, 22, 13):
        close(f(x), model(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (
            x.topk(3)[0],
            x.sort()[1],
            x.cumsum(1),
            x.diagonal(1, 1, 2),
            x.diagonal(-2, 2, 1),
        ),
        lambda x: (
            functional.pad(x, (-1, 2, x.shape[1], -1)),
            x / x.shape[1] ** 0.5,
            x[:, 0] @ x[0, 0],
        ),
        lambda x: (x[x.argmax(0) % 2, :, x.argmin(0)], x[:, -x.argmax(0) % 2 - 1, x.argmin(0)]),
        lambda x: (
            functional.one_hot(x.argmax(-1), 8),
            x.bfloat16().mT.matmul(torch.ones_like(x).bfloat16()) > 1e9,
        ),
        lambda x: (
            functional.interpolate(x, 13)
            + functional.interpolate(x, 13, mode="linear", align_corners=True)
        ),
        lambda x: functional.scaled_dot_product_attention(x[:, :2], x, x, is_causal=True),
        lambda x: x * torch.special.i0(torch.linspace(0, 1, 8)),
    ],
)
def test_what_torch_compile_would_leave_to_pytorch(exported, function):
    f = exported(function, torch.randn(2, 6, 8), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    for x in torch.randn(2, 6, 8), torch.randn(3, 11, 8):
        close(f(x), function(x))


def test_what_the_trace_took_for_granted_is_checked(exported):
    def halves(x):
        return x * 2 if x.shape[0] % 4 == 0 and x.shape[0] * x.shape[1] > 20 else x

    f = exported(halves, torch.ones(8, 3, 2), dynamic_shapes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    close(f(torch.ones(12, 2, 2)), torch.full((12, 2, 2), 2.0))
    for shape in (6, 5, 2), (4, 5, 2), (20, 1, 2), (8, 3, 1):
        with pytest.raises(kf.Error, match="has to be"):
            f(torch.ones(shape))
    hot = exported(lambda x: functional.one_hot(x, 3), torch.tensor([0, 1]))
    with pytest.raises(kf.Error):
        hot(torch.tensor([0, 3])).numpy()


def test_sizes_that_follow_others_and_integers(exported):
    class Mixed(nn.Module):
        def forward(self, x, y, count, scale):
            return {"a": y[1:] + x, "n": x.new_ones(count) * scale}

    n = Dim("n", max=99)
    shapes = [{0: n}, {0: n + 1}, Dim.DYNAMIC, None]
    f = exported(Mixed(), torch.ones(4), torch.ones(5), 3, 0.5, dynamic_shapes=shapes)
    assert f.arguments == ["x", "y", "count"] and f.inputs[1].axes == ["n + 1"]
    given = torch.randn(7), torch.randn(8), 9
    close(f(*given), Mixed()(*given, 0.5))
    with pytest.raises(kf.Error, match="has to be 8"):
        f(given[0], torch.ones(2), 9)


def test_an_exported_program_is_taken_and_left_as_it_was(tmp_path):
    model, x = nn.Linear(3, 2), torch.randn(5, 3)
    program = torch.export.export(model, (x,), dynamic_shapes=[{0: Dim("rows")}])
    torch.export.save(program, tmp_path / "model.pt2")
    for each in (program, torch.export.load(tmp_path / "model.pt2")):
        need("kfuse.torch").export(each, tmp_path / "model.kfuse")
        close(kf.load(tmp_path / "model.kfuse")(x[:2]), each.module()(x[:2]))


def test_the_error_lists_every_op_that_cannot_be_lowered(exported, tmp_path):
    def function(x):
        return (
            torch.fft.fft(x).abs() + 1,
            x.nonzero() + 1,
            functional.dropout(x),
            torch.cdist(x, x),
            torch.cdist(x, -x),
        )

    with pytest.raises(kf.Error) as failure:
        exported(function, torch.randn(3, 4))
    for part in (
        "_fft_r2c",
        "nonzero",
        "eval mode",
        "2 aten._cdist_forward",
        "torch_export_test.py:",
    ):
        assert part in str(failure.value)
    assert "aten.add" not in str(failure.value) and not list(tmp_path.iterdir())


def test_pools_and_circular_padding_serve_every_size(exported):
    def pools(x):
        return (
            functional.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            functional.max_pool2d(x, 2, 2, ceil_mode=True),
            functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            functional.avg_pool2d(x, 5, 3, 1, ceil_mode=True, count_include_pad=False),
            functional.adaptive_max_pool2d(x, (4, 3)),
            functional.pad(x, (1, 2, 2, 1), mode="circular"),
        )

    sizes = [{2: Dim.AUTO, 3: Dim.AUTO}]
    program = exported(pools, torch.randn(1, 2, 11, 9), dynamic_shapes=sizes)
    for height in range(7, 13):
        x = torch.randn(1, 2, height, 21 - height)
        close(program(x), pools(x))
