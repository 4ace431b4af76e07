"""torch.compile(backend="kfuse") on whole models, and on what eager mode promises beyond values."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import TORCH_DEVICE, need, slow
from torch_support import compiled, fresh_compiler, peak_bytes, torch  # noqa: F401

import kfuse as kf
import kfuse.torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
SMALL = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
MODELS = {
    "gpt2": ("GPT2LMHeadModel", {}),
    "bert": ("BertModel", {"intermediate_size": 64}),
    "llama": ("LlamaForCausalLM", {"intermediate_size": 64, "num_key_value_heads": 2}),
}


def small_model(name, attention):
    """A GPU host may lack transformers, and the tests that do without it must still run there."""
    kind, sizes = MODELS[name]
    model = getattr(need("transformers"), kind)
    return model(
        model.config_class(**SMALL, **sizes, attn_implementation=attention, use_cache=False)
    )


def fusable_share():
    """Of the elementwise, softmax and norm ops, those that were lowered."""

    def is_fusable(name):
        op, overload = name.split(".")[1:]
        tags = (
            getattr(getattr(torch.ops.aten, op), overload).tags if name.startswith("aten") else ()
        )
        return torch.Tag.pointwise in tags or any(
            part in op for part in ("softmax", "norm", "mean", "copy")
        )

    report = kfuse.torch.report()
    lowered = sum(count for op, count in report.lowered.items() if is_fusable(op))
    return lowered / (
        lowered + sum(count for (op, _), count in report.left.items() if is_fusable(op))
    )


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_model_matches_eager_at_any_length(name, attention):
    model = small_model(name, attention).eval()
    fused = compiled(model)
    compilations = []
    for length in (24, 25, 31, 40, 64, 100):
        tokens = torch.randint(99, (2, length))
        mask = (torch.arange(length) < torch.tensor([[length], [length - 3]])).long()
        torch.testing.assert_close(
            fused(tokens, attention_mask=mask)[0], model(tokens, attention_mask=mask)[0]
        )
        compilations.append(kf.stats().compilations)
    assert fusable_share() >= 0.95, kfuse.torch.report()
    assert kf.stats().successful_fusions > 0
    assert compilations[-1] - compilations[0] <= 8


def test_gpt2s_gradients_match_eager_with_the_same_dropout():
    model = small_model("gpt2", "eager").train()
    twin = copy.deepcopy(model)
    fused = compiled(model)
    for length in (16, 21):
        tokens = torch.randint(99, (2, length))
        for each in (fused, twin):
            torch.manual_seed(1)
            each(tokens, labels=tokens).loss.backward()
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)
    assert fusable_share() >= 0.95, kfuse.torch.report()


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_are_eager_modes(dynamic):
    def function(x, image):
        y = x.T * 2
        return (
            y,
            y.contiguous(),
            (y + 1)[1:, ::2],
            y.sum(0, keepdim=True),
            image.relu(),
            image[:, :1] + 1,
        )

    arguments = torch.randn(5, 6), torch.randn(2, 3, 4, 7).to(memory_format=torch.channels_last)
    for ours, theirs in zip(
        compiled(function, dynamic=dynamic)(*arguments), function(*arguments), strict=True
    ):
        torch.testing.assert_close(ours, theirs, check_stride=True)


def test_aliases_and_in_place_updates_are_eager_modes():
    def function(x, y):
        x[1:].mul_(2).add_(y[1:])
        z = x.exp()
        return z, z.view(-1), x[0], y.clone(), y.clone()

    results = []
    for each in (compiled(function), function):
        x, y = torch.arange(6.0).view(3, 2), torch.ones(3, 2)
        outputs = each(x, y)
        for i, output in enumerate(outputs):
            output += i
        results.append((x, y, *outputs))
    torch.testing.assert_close(*results)


def write_rows(cache, x, position):
    cache[:, 5] = x * 2
    before = cache[:, 5:7].sum(1)
    cache[0, 1:3, ::2] += 1
    cache.index_copy_(1, position, x[:, None])
    cache.view(-1)[7] = 0
    cache[1].index_add_(0, position, x[:1])
    return before, cache[:, :9].amax(1)


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_update_of_part_of_an_argument_copies_none_of_the_rest(dynamic):
    cache, x, position = torch.randn(3, 4096, 8), torch.randn(3, 8), torch.tensor([6])
    twin, fused = cache.clone(), compiled(write_rows, dynamic=dynamic)
    torch.testing.assert_close(fused(cache, x, position), write_rows(twin, x, position))
    torch.testing.assert_close(cache, twin)
    assert peak_bytes(fused, cache, x, position) < cache.nbytes / 10


def keeps_the_old_value(x, y):
    old = x.clone()
    x[0] = y[1]
    return old + x, x * 1


def shifts(x, y):
    x[1:] = x[:-1].clone()
    y.copy_(x.flip(0))
    x.t()[1] = y[:, 0]
    return x[2]


def swaps(x, y):
    old = x * 1
    x.copy_(y)
    y.copy_(old)
    x[1] += y[2]
    return x.sum() + y


def reads_a_view_from_before(x, y):
    row, saved = x[0], x[0] + 0
    x[0].mul_(y[0])
    x[:, 1] = 3
    return row * saved


@pytest.mark.parametrize("function", [keeps_the_old_value, shifts, swaps, reads_a_view_from_before])
def test_reads_and_writes_of_arguments_keep_their_order(function):
    ours = torch.randn(2, 4, 4)
    theirs, fused = ours.clone(), compiled(function)
    for _ in range(3):
        torch.testing.assert_close(fused(*ours), function(*theirs))
        torch.testing.assert_close(ours, theirs)


@pytest.mark.skipif(TORCH_DEVICE != "cpu", reason="on a GPU, indexing stays with PyTorch")
def test_a_bad_index_is_raised_before_an_argument_is_written():
    x = torch.ones(2)
    with pytest.raises(IndexError):
        compiled(lambda x, i: x.copy_(x.index_add(0, i, x)))(x, torch.tensor([0, 2]))
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("foreach", [False, True])
def test_a_convolutional_net_and_its_optimizer_train_as_in_eager_mode(foreach):
    nn = torch.nn
    layers = [nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ELU(), nn.MaxPool2d(3, 2, 1)]
    model = nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32, 5))
    images, labels, states = torch.randn(6, 3, 10, 10), torch.randint(5, (6,)), []
    for wrap in (compiled, lambda function: function):
        net = copy.deepcopy(model)
        optimizer = torch.optim.AdamW(net.parameters(), foreach=foreach)
        loss, step = (
            wrap(lambda net: nn.functional.cross_entropy(net(images), labels)),
            wrap(optimizer.step),
        )
        for _ in range(3):
            optimizer.zero_grad()
            loss(net).backward()
            step()
        states.append(net.state_dict())
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)
    left = {op.split(".")[1] for op, _ in kfuse.torch.report().left}
    products = {"convolution", "convolution_backward", "addmm", "mm"}
    assert TORCH_DEVICE != "cpu" or left <= {*products, "max_pool2d_with_indices_backward"}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_upsampling_of_a_fixed_size_is_not_turned_into_gathers(mode, dynamic):
    def function(x):
        return torch.nn.functional.interpolate(x * 2, scale_factor=2, mode=mode).square().sum()

    x = torch.randn(2, 3, 5, 6, requires_grad=True)
    ours, theirs = (
        torch.autograd.grad(f(x), x) for f in (compiled(function, dynamic=dynamic), function)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-4)
    assert dynamic or "index" not in str(kfuse.torch.report().left)


def test_each_foreach_op_is_its_op_for_each_tensor():
    def argument_for(kind):
        return {
            "List[Tensor]": lambda: [torch.rand(2, 2) + 0.1, torch.rand(3, 3) + 0.1],
            "List[number]": lambda: [0.5, 2],
            "number": lambda: 0.75,
            "Tensor": lambda: torch.tensor(0.25),
        }[kind]()

    for op, decomposition in kfuse.torch._foreach.PER_TENSOR.items():
        wanted = [
            x
            for x in op._schema.arguments
            if not x.kwarg_only and str(x.type) not in ("bool", "Optional[int]")
        ]
        arguments = [argument_for(str(x.type)) for x in wanted]
        torch.testing.assert_close(
            decomposition(*arguments), list(op(*arguments)), equal_nan=True, msg=str(op)
        )


@pytest.mark.parametrize("dynamic", [False, True])
def test_fused_random_numbers_follow_the_seed_and_are_never_merged(dynamic):
    def function(x):
        dropout = torch.nn.functional.dropout
        return dropout(x, 0.25), dropout(x, 0.25), torch.randn_like(x.t()), torch.rand(x.shape)

    x = torch.ones(100, 200, requires_grad=True)
    fused, runs = compiled(function, dynamic=dynamic, options={"fuse_random": True}), []
    for seed in (1, 2, 1):
        torch.manual_seed(seed)
        runs.append(fused(x))
    torch.testing.assert_close(runs[0], runs[2], rtol=0, atol=0)
    first, second, normal, uniform = runs[0]
    assert not first.equal(second) and not first.equal(runs[1][0])
    figures = torch.stack([first.mean(), normal.mean(), normal.std(), uniform.mean()])
    torch.testing.assert_close(figures, torch.tensor([1, 0, 1, 0.5]), rtol=0, atol=0.03)
    assert normal.stride() == x.t().stride()
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    assert kfuse.torch.report().lowered["kfuse.draw.default"] == 4


def test_modes_and_other_back_ends_options_change_nothing():
    x = torch.randn(3)
    torch.testing.assert_close(compiled(torch.exp, mode="max-autotune")(x), x.exp())
    with pytest.warns(UserWarning, match="triton.cudagraphs"):
        compiled(lambda x: x + 1, options={"triton.cudagraphs": True})(x)


def test_the_report_has_each_programs_time_and_line():
    def function(x):
        y = (x * 2 + 1).cummax(0).values
        return y.relu()

    fused = compiled(function)
    for _ in range(2):
        fused(torch.ones(2, 2))
    pieces, line = kfuse.torch.report().pieces, function.__code__.co_firstlineno
    assert [(piece.ops, piece.source, piece.calls) for piece in pieces] == [
        (2, f"{__file__}:{line + 1}", 2),
        (1, f"{__file__}:{line + 2}", 2),
    ]
    assert all(piece.seconds > 0 for piece in pieces)


def test_a_chain_of_views_is_one_step_for_any_offset_and_layout():
    def function(x):
        return (x[1:, ::2].t().unsqueeze(0).expand(2, -1, -1).cumsum(2), x[2].view(2, 3).t())

    graph = torch.fx.experimental.proxy_tensor.make_fx(function)(torch.zeros(5, 6))
    kfuse.torch._direct.call_directly(graph.graph, is_guarded=False)
    graph.recompile()
    assert graph.code.count("_views(") == 1 and "expand" not in graph.code
    numbers = torch.arange(60.0)
    for x in (numbers[:30].view(5, 6), numbers[7:37].view(5, 6), numbers.view(5, 12)[:, ::2]):
        torch.testing.assert_close([graph(x), graph(x)], [function(x)] * 2)
        assert graph(x)[1]._base is numbers


def test_the_gradient_of_sgn_has_no_memory_and_is_zero():
    x = torch.randn(4, requires_grad=True)
    compiled(lambda x: x * x)(x).sgn().sum().backward()
    assert x.grad.tolist() == [0] * 4


@pytest.mark.parametrize("function", [lambda x, w: x * x, lambda x, w: (x @ w).t()])
def test_a_gradient_need_not_be_plain_memory(function):
    x, w = torch.randn(3, 3, requires_grad=True), torch.randn(3, 3, requires_grad=True)
    plain, fused = torch.randn(3, 3), compiled(function)
    for grad in (plain, torch._neg_view(plain), torch._efficientzerotensor(3, 3, device=x.device)):
        ours, theirs = (torch.autograd.grad(f(x, w), x, grad) for f in (fused, function))
        torch.testing.assert_close(ours[0].clone(), theirs[0].clone())


def test_repeated_ops_run_once_and_near_repeats_do_not():
    def function(x, w):
        thirds = (x.exp() @ w).split(3, -1)
        signs = (x * 0.0).reciprocal() > (x * -0.0).reciprocal()
        return x.exp() @ w, x.exp(), x.exp(), signs, [part.cumsum(0) for part in thirds]

    x, w = torch.rand(4, 256) + 1, torch.rand(256, 8)
    before = kf.stats()
    ours = compiled(function)(x, w)
    torch.testing.assert_close(ours, function(x, w))
    once = kf.stats() - before
    compiled(lambda x, w: (x.exp() @ w, x.exp(), x.exp()))(x, w)
    alone = kf.stats() - before - once
    assert 0 < once.flops - alone.flops < 2 * 4 * 256 * 8
    assert ours[1].data_ptr() != ours[2].data_ptr()


def test_what_stays_behind_is_reported_and_still_runs():
    def function(x, n):
        return x.cummax(0)[0].relu() + torch.rand_like(x), x.to(torch.cfloat) + 1, n // n

    arguments = torch.randn(4, 4), torch.tensor([3])
    results = []
    for each in (compiled(function), function):
        torch.manual_seed(0)
        results.append(each(*arguments))
    torch.testing.assert_close(*results)
    report = str(kfuse.torch.report())
    for line in (
        "aten.relu.default\n",
        "aten.cummax.default: kfuse has no such op",
        "a tensor is complex",
        "divisor of 0",
    ):
        assert line in report


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norm_under_autocast_saves_its_statistics_in_float32(dynamic):
    def norms(x, weight):
        with torch.autocast(TORCH_DEVICE, torch.bfloat16):
            rows = torch.nn.functional.layer_norm(x, (4,), weight, weight)
            return rows + torch.nn.functional.group_norm(x, 1, weight, weight)

    x = torch.tensor([[100, 100.5, 101, 101.5]] * 2, dtype=torch.bfloat16, requires_grad=True)
    compiled(norms, dynamic=dynamic)(x, torch.ones(4)).sum().backward()
    torch.testing.assert_close(x.grad, torch.zeros_like(x), atol=1e-3, rtol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_strides_are_eager_modes_where_pytorch_traces_others(dynamic):
    def function(x):
        results = []
        for y in (x.roll(1, 2), torch.channel_shuffle(x, 2), 2**x):
            results += [y * 2, y.reshape(-1) * 2, (y * 2).as_strided((4,), (1,))]
            results += [(y.contiguous() * 2).as_strided((4,), (1,))]
        return results

    fused = compiled(function, dynamic=dynamic)
    for shape in [(1, 2, 2, 2), (1, 4, 4, 4)][: 1 + dynamic]:
        x = torch.rand(shape).contiguous(memory_format=torch.channels_last)
        torch.testing.assert_close(fused(x), function(x), check_stride=False)
        assert fused(x)[0].stride()[1:] == function(x)[0].stride()[1:]


def test_tensors_are_read_without_dlpacks_exchange_api_too(monkeypatch):
    monkeypatch.setattr(kfuse.torch._host, "EXCHANGE", None)
    x = torch.rand(3, 4).t()[1:]
    torch.testing.assert_close(compiled(lambda x: x * 2 + 1)(x), x * 2 + 1)


def test_compiling_draws_no_random_numbers():
    def function(x):
        return torch.rand_like(x.t()) * 2

    results = []
    for each in (function, compiled(function)):
        torch.manual_seed(1)
        results.append(each(torch.ones(3, 4)))
    torch.testing.assert_close(*results)


def test_an_op_that_gives_another_dtype_than_it_declares_is_an_error():
    @torch.library.custom_op("kfuse_test::narrowed", mutates_args=())
    def narrowed(x: torch.Tensor) -> torch.Tensor:
        return x.half()

    narrowed.register_fake(torch.empty_like)
    with pytest.raises(kf.Error, match=r"torch\.float16, but was traced as giving torch\.float32"):
        compiled(lambda x: narrowed(x) + 1)(torch.ones(4))


@pytest.mark.skipif(TORCH_DEVICE != "cpu", reason="on a GPU, indexing stays with PyTorch")
@pytest.mark.parametrize("index", [3, -1])
def test_a_bad_index_raises_as_in_eager_mode(index):
    lookup = compiled(lambda table, i: torch.embedding(table, i) + 1)
    with pytest.raises(IndexError):
        lookup(torch.ones(3, 2), torch.tensor([index]))
    assert lookup(torch.ones(3, 2), torch.tensor([2])).tolist() == [[2, 2]]


@pytest.mark.skipif(TORCH_DEVICE != "cpu", reason="it is about the CPU's threads")
def test_kernels_use_pytorchs_threads_and_memory():
    x = torch.randn(2048, 512)
    torch.exp(x)
    function = compiled(lambda x: torch.softmax(x * 2, 1).sum(0))
    function(x[:2])
    threads = len(list(Path("/proc/self/task").iterdir()))
    torch.testing.assert_close(function(x), torch.softmax(x * 2, 1).sum(0))
    assert len(list(Path("/proc/self/task").iterdir())) <= threads
    assert kfuse.torch._host._address("libtorch_cpu.so", "GOMP_parallel") != 0
    assert kfuse.torch._host.engine().stats().pool_bytes == 0


@slow
def test_the_benchmarks_transformer_matches_eager_mode():
    command = [sys.executable, EXAMPLES.parent / "bench/transformer.py", "cpu", "1", "kfuse"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [json.loads(line) for line in lines.splitlines()]
    assert [(row["name"], row["accurate"]) for row in rows] == [("forward", True), ("train", True)]


@slow
def test_the_benchmarks_schedules_match_eager_mode():
    command = [sys.executable, EXAMPLES.parent / "bench/gpu_schedules.py", "cpu", "1", ""]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert [json.loads(line)["accurate"] for line in lines.splitlines()] == [True] * 12


@slow
def test_two_ranks_train_to_eager_modes_losses():
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = [
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    result = subprocess.run(
        [*launcher, *loopback, EXAMPLES / "ddp.py"],
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "the losses agree" in result.stdout
