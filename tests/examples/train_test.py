"""Runs the training example, whose path is the first argument, on a text that is soon learnt."""

import math
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SENTENCE = "the quick brown fox jumps over a lazy dog. "


def losses_in(output):
    return {int(step): float(loss) for step, loss in re.findall(r"step +(\d+) +loss (\S+)", output)}


def stats_in(output):
    return {name: int(count) for name, count in re.findall(r"(?m)^(\w+) +(\d+)$", output)}


class TrainTest(unittest.TestCase):
    program = None

    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        (cls.folder / "a.txt").write_text(SENTENCE * 10)
        (cls.folder / "b.md").write_text(SENTENCE * 10)
        (cls.folder / "ignored.svg").write_text("<svg/>")
        (cls.folder / "empty.md").mkdir()
        cls.output = cls.train("--steps", 60, "--profile")

    @classmethod
    def run_example(cls, *args):
        command = [cls.program, *map(str, args)]
        return subprocess.run(command, capture_output=True, errors="replace", check=False)

    @classmethod
    def train(cls, *options):
        result = cls.run_example("--text", cls.folder, *options)
        if result.returncode != 0:
            raise AssertionError(result.stderr)
        return result.stdout

    def test_it_learns_the_text(self):
        self.assertIn(f"{20 * len(SENTENCE)} characters, of 28 kinds", self.output)
        losses = losses_in(self.output)
        self.assertAlmostEqual(losses[1], math.log(28), delta=1)
        self.assertLess(losses[60], losses[1] / 10)
        self.assertRegex(self.output.partition("A sample:")[2], "quick|brown|jumps")

    def test_a_late_step_compiles_nothing_and_repeats_little(self):
        stats = stats_in(self.output)
        self.assertEqual(stats["cache_misses"], 0)
        self.assertLess(stats["recomputed_flops"], 0.02 * stats["flops"])

    def test_the_profile_has_its_labels_and_shapes(self):
        self.assertRegex(self.output, r"(?m)% +\d+ +forward$")
        self.assertNotIn("backward + forward", self.output)
        self.assertRegex(self.output, r"backward.*: .*\[1024, 64\].* -> ")

    def test_fusion_off_and_rebinding_give_the_same_losses(self):
        losses, fused = losses_in(self.output), stats_in(self.output)
        outputs = {option: self.train("--steps", 6, option) for option in ("--off", "--rebind")}
        for option, output in outputs.items():
            for step in (1, 6):
                self.assertAlmostEqual(
                    losses_in(output)[step], losses[step], delta=2e-3, msg=option
                )
        unfused = stats_in(outputs["--off"])
        self.assertEqual(unfused["fused_executions"], 0)
        self.assertLess(fused["kernel_launches"], unfused["kernel_launches"] / 2)
        self.assertLess(fused["flops"], 1.02 * unfused["flops"])

    def test_bad_arguments_and_files_are_refused(self):
        for length in (0, 64):
            (self.folder / f"short_{length}").write_text("a" * length)
        for args, message in (
            ((), "--text is missing"),
            (("--text",), "--text needs a value"),
            (("--epochs", 3), '"--epochs" is not an option'),
            (("--steps", "many"), '"many" is not a count of steps'),
            (("--steps", -1), '"-1" is not a count of steps'),
            (("--steps", 2**40), "is not a count of steps"),
            (("--text", self.folder, "--steps", 0), "1 or more"),
            (("--text", self.folder / "nowhere"), f"cannot read {self.folder}/nowhere"),
            (("--text", self.folder / "empty.md"), "has no .md or .txt file"),
            (("--text", self.folder / "short_0"), "the text has 0 bytes"),
            (("--text", self.folder / "short_64"), "64 bytes, and training takes more than 64"),
        ):
            with self.subTest(args):
                result = self.run_example(*args)
                self.assertEqual((result.returncode, result.stdout), (1, ""))
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    TrainTest.program = Path(sys.argv.pop(1)).resolve()
    unittest.main()
