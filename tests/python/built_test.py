"""kfuse build, and the runtime that has no compiler."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command_support import COMPILER, EMULATOR, IS_ARM, TARGETS, Built, kfuse

import kfuse as kf

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, np.float32)


def layer(width=64):
    table, weights = kf.asarray(normal(50, width)), kf.asarray(normal(width, 3 * width) / 8)

    def function(tokens, mask):
        x = kf.layer_norm(kf.take(table, tokens, 0))
        q, k, v = ((x @ weights)[..., i * width : (i + 1) * width] for i in range(3))
        mixed = kf.attention(q, k, v, mask=mask[:, None])
        return kf.gelu(mixed).mT, kf.argmax(tokens, -1)

    program = kf.Program(function, *sentences(2, 9))
    return program.described(axes={"tokens": ["batch", "length"], "mask": ["batch", "length"]})


def sentences(batch, length):
    return random.integers(50, size=(batch, length)), random.random((batch, length)) < 0.9


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    program = layer()
    sizes = "--size", "batch=1,2,16", "--size", "length=1..40,128..256:64"
    return program, Built(program, tmp_path_factory.mktemp("built"), *sizes)


def each_target(built):
    """Those that this processor has."""
    found = [each for each in TARGETS if built.run([], target=each)[0] is not None]
    assert TARGETS[0] in found
    return found


def test_it_serves_every_size_on_every_target_where_new_code_is_denied(encoder):
    program, built = encoder
    runs = [sentences(batch, length) for batch in (1, 2) for length in (*range(1, 41), 192)]
    for target in each_target(built):
        log = built.check(program, runs + runs[:3], target=target)
        assert f"target {target}," in log
        assert "new code is denied" in log or EMULATOR
    assert f"target {each_target(built)[-1]}," in built.run([])[1]


def test_it_takes_the_hosts_threads_and_memory(encoder):
    program, built = encoder
    runs = [sentences(16, 256)]
    log = built.check(program, runs, threads=7)
    assert re.search(r" [1-9]\d* loops, [1-9]\d* allocations, 0 bytes held", log)
    assert built.run(runs, threads=7)[0] == built.run(runs)[0] == built.run(runs, threads=1)[0]


def test_it_refuses_what_it_was_not_built_for(encoder, tmp_path):
    _, built = encoder
    tokens, mask = sentences(2, 5)
    for run, why in [
        (sentences(3, 5), "batch is 3, and the program was built for 1 to 2, 16"),
        (sentences(1, 41), "length is 41, and the program was built for 1 to 40, 128, 192, 256"),
        ((tokens, mask[:1]), "mask has shape [1, 5], where the program was built for [2, 5]"),
        ((tokens + 50, mask), "out of range"),
    ]:
        printed, log = built.run([run])
        assert printed is None and why in log
    assert "KFUSE_TARGET" in built.run([], target="z80")[1]
    assert "embedded no file" in built.run([], file="-")[1]
    layer(32).save(tmp_path / "other.kfuse")
    assert "another program" in built.run([], file=tmp_path / "other.kfuse")[1]


def test_it_takes_other_weights_for_the_same_program(encoder, tmp_path):
    retrained = layer()
    retrained.save(tmp_path / "retrained.kfuse")
    encoder[1].check(retrained, [sentences(2, 7)], file=tmp_path / "retrained.kfuse")


def test_an_object_of_another_version_is_refused(encoder, tmp_path):
    built = encoder[1]
    binary = (built.folder / "model").read_bytes()
    (source_id,) = set(re.findall(rb"\0([0-9a-f]{64})\0", (built.folder / "model.o").read_bytes()))
    assert binary.count(source_id) == 2
    (tmp_path / "stale").write_bytes(binary.replace(source_id, b"0" * 64, 1))
    (tmp_path / "stale").chmod(0o700)
    done = subprocess.run(
        [*EMULATOR, tmp_path / "stale", built.file, "0"], capture_output=True, check=False
    )
    assert b"Build it again" in done.stderr


def test_the_binary_needs_only_what_comes_with_the_compiler(encoder):
    linked = subprocess.check_output(
        ["readelf", "--dynamic", encoder[1].folder / "model"], text=True
    )
    needed = set(re.findall(r"NEEDED.*\[(?:lib)?([\w+]+)", linked))
    assert "c" in needed and needed <= {"c", "m", "stdc++", "gcc_s", "gomp", "ld"}
    symbols = subprocess.check_output(
        ["nm", "-g", "--defined-only", kfuse("flags").split()[1]], text=True
    )
    defined = set(re.findall(r" [TDBRu] (\w+)", symbols))
    assert all(name.startswith("kfuse_") for name in defined)
    header = (Path(__file__).parents[2] / "include/kfuse/built.h").read_text()
    assert defined >= set(re.findall(r"kfuse_\w+", header.split("*/")[0].split("needs:")[1]))


def test_a_step_has_its_state_and_integers_and_may_be_embedded(tmp_path):
    scale = kf.asarray(normal(8))

    def step(x, cache, position, count):
        kf.eval_into([(cache[position : position + 1], x * scale), (count, count + 1)])
        return kf.sum(cache[: position + 1], 0) * count

    program = kf.Program(step, normal(1, 8), kf.zeros((6, 8)), 0, kf.zeros(()))
    program = program.described(state={"cache": kf.zeros((6, 8)), "count": kf.full((), 5.0)})
    built = Built(program, tmp_path, "--embed", "--size", "position=0..5")
    built.file.unlink()
    built.check(program, [(normal(1, 8), position) for position in range(6)], file="-")
    assert "position is 6" in built.run([(normal(1, 8), 6)], file="-")[1]


def test_convolutions_and_integer_products_on_every_target(tmp_path):
    filters, bytes_ = kf.asarray(normal(32, 32, 3, 3)), random.integers(256, size=(4, 40, 128))
    signed, unsigned = (
        kf.asarray(bytes_[i].astype(kind)) for i, kind in enumerate([np.int8, np.uint8])
    )
    packed = kf.quantize(normal(48, 128), bits=4, group_size=32)

    def function(image, a, b):
        # With shapes that differ, each product is a kernel of its own.
        pairs = (a, signed), (a, unsigned[1:]), (b, signed[2:]), (b, unsigned[3:])
        return (
            kf.relu(kf.conv(image, filters, padding=1)),
            kf.conv_transpose(image, filters, stride=2),
            kf.quantized_matmul(kf.astype(a, kf.float32), *packed, bits=4),
            *(kf.astype(x, kf.int32) @ kf.astype(y, kf.int32).mT for x, y in pairs),
        )

    def run(rows):
        return (
            normal(1, 32, 20, 20),
            bytes_[2, :rows].astype(np.int8),
            bytes_[3, :rows].astype(np.uint8),
        )

    program = kf.Program(function, *run(5))
    built = Built(
        program, tmp_path, "--shape=a=rows,128", "--shape", "b = rows, 128", "--size=rows=3,37"
    )
    for target in each_target(built):
        built.check(program, [run(3), run(37)], target=target)
    if IS_ARM:
        listing = subprocess.check_output(
            [
                COMPILER[0].removesuffix("gcc").removesuffix("cc") + "objdump",
                "-d",
                tmp_path / "model.o",
            ],
            text=True,
        )
        assert "sdot" in listing and "udot" in listing


def test_every_op_is_built(tmp_path):
    program = kf.load(Path(__file__).parents[1] / "stored" / "program_1.kfuse")
    built = Built(program, tmp_path, "--size=rows=5", "--size=count=3", targets=TARGETS[:1])
    built.check(program, [(np.ones((5, 2)), 3)])


def test_a_program_that_calls_libraries_names_them(tmp_path):
    program = kf.Program(lambda x: (kf.sin(x), kf.argsort(x)), normal(300))
    built = Built(program, tmp_path, targets=TARGETS[:2])
    assert "-lsleef, and -lhwy_contrib" in (tmp_path / "model.h").read_text()
    built.check(program, [(normal(300),)])


def test_a_files_names_stay_text_in_the_header(tmp_path):
    names = ["x */\n#error \\", "X */ #error /"]
    program = kf.Program(lambda a, b: a + b, normal(2), normal(2))
    program.described(arguments=names, results=["count"]).save(tmp_path / "3d model.kfuse")
    assert "model_3d_model_open" in kfuse("build", tmp_path / "3d model.kfuse", "-o", tmp_path)
    for language, standard in (("c", "c99"), ("c++", "c++17")):
        strict = [
            "-x",
            language,
            f"-std={standard}",
            "-Wall",
            "-Wpedantic",
            "-Werror",
            "-Wno-unused-function",
            "-fsyntax-only",
        ]
        subprocess.run(
            ["cc", *strict, kfuse("flags").split()[0], tmp_path / "3d model.h"], check=True
        )


def test_a_header_that_it_did_not_make_is_kept(encoder, tmp_path):
    (tmp_path / "mine.h").write_text("int mine;")
    assert "did not make" in kfuse("build", encoder[1].file, "-o", tmp_path / "mine.o", status=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["int mine;"]


def test_sizes_may_limit_each_other(tmp_path):
    table = kf.asarray(normal(6))
    program = kf.Program(lambda x, at: x + table[at : at + x.shape[0]], normal(2), 0)
    built = Built(program, tmp_path, "--shape=x=n", "--size=n=2..6", "--size=at=0..4")
    built.check(program, [(normal(6), 0), (normal(2), 4)])
    assert "broadcast" in built.run([(normal(4), 3)])[1]
    options = "--shape=x=n", "--size=n=2..7", "--size=at=0..4", "-o", tmp_path / "a.o"
    assert "n = 7" in kfuse("build", built.file, *options, status=1)


def test_it_builds_for_the_other_architecture(encoder, tmp_path):
    target, machine = ("x86-64", "X86-64") if IS_ARM else ("AArch64", "AArch64")
    kfuse("build", encoder[1].file, "--target", target, "-o", tmp_path / "other.o")
    assert machine in subprocess.check_output(["readelf", "-h", tmp_path / "other.o"], text=True)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ("--size width=3", "no size named width. It has: batch, length"),
        ("--size length=9..3", "has no values"),
        ("--size length=1-3", "no number"),
        ("--size length=1..1000 --size batch=1..1000", "the limit is 100000"),
        ("--size length=-1", "-1"),
        ("--shape mask=batch,7", "with batch = 2, length = 9"),
        ("--shape words=a,b", "no input named words"),
        ("--target x86-64,aarch64", "one architecture"),
        ("--target pentium", "x86-64-v3"),
        ("--name 3d", "no identifier"),
    ],
)
def test_a_bad_build_names_its_cause_and_writes_nothing(encoder, tmp_path, options, why):
    assert why in kfuse(
        "build", encoder[1].file, "-o", tmp_path / "a.o", *options.split(), status=1
    )
    assert not list(tmp_path.iterdir())
