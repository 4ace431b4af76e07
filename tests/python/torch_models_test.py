"""torch.compile(backend="kfuse") on whole models, and on what eager mode promises beyond values."""

import copy
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import TORCH_DEVICE, need

import kfuse as kf

torch = need("torch")
import kfuse.torch  # noqa: E402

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


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    kfuse.torch.reset_report()
    torch.set_default_device(None if TORCH_DEVICE == "cpu" else TORCH_DEVICE)
    yield
    torch.set_default_device(None)


def compiled(function, **options):
    return torch.compile(function, backend="kfuse", **options)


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


def test_a_chain_of_views_is_one_step_for_any_offset_and_layout():
    def function(x):
        return (x[1:, ::2].t().unsqueeze(0).expand(2, -1, -1).cumsum(2), x[2].view(2, 3).t())

    graph = torch.fx.experimental.proxy_tensor.make_fx(function)(torch.zeros(5, 6))
    kfuse.torch._direct.call_directly(graph.graph)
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


def peak_bytes(function, *arguments):
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*arguments)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes))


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


def test_repeated_ops_run_once_and_near_repeats_do_not():
    def function(x, w):
        thirds = (x.exp() @ w).split(3, -1)
        signs = (x * 0.0).reciprocal() > (x * -0.0).reciprocal()
        return x.exp() @ w, x.exp(), x.exp(), signs, [part.cumsum(0) for part in thirds]

    x, w = torch.rand(4, 8) + 1, torch.rand(8, 8)
    kfuse.torch.reset_report()
    ours = compiled(function)(x, w)
    torch.testing.assert_close(ours, function(x, w))
    assert kfuse.torch.report().lowered["aten.exp.default"] == 3
    assert ours[1].data_ptr() != ours[2].data_ptr()


def test_what_stays_behind_is_reported_and_still_runs():
    def function(x, n):
        return (x @ x).relu().cumsum(0) + torch.rand_like(x), x.to(torch.int16) + 1, n // n

    arguments = torch.randn(4, 4), torch.tensor([3])
    results = []
    for each in (compiled(function), function):
        torch.manual_seed(0)
        results.append(each(*arguments))
    torch.testing.assert_close(*results)
    report = str(kfuse.torch.report())
    for line in (
        "aten.relu.default\n",
        "aten.mm.default: kfuse has no such op",
        "int16 is not supported",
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


def test_the_benchmarks_transformer_matches_eager_mode():
    command = [sys.executable, EXAMPLES.parent / "bench/transformer.py", "cpu", "1", "kfuse"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = [json.loads(line) for line in lines.splitlines()]
    assert [(row["name"], row["accurate"]) for row in rows] == [("forward", True), ("train", True)]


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
