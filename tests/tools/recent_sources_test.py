"""The linter is shown all that is new, in a repository made for the purpose."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "tools/recent_sources.py"


class RecentSourcesTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.run_there("git", "init", "-q")
        self.write({"a.cpp": '#include "a.hpp"', "a.hpp": '#include "deep.hpp"', "deep.hpp": ""})
        self.write({"b.cpp": "", "c.cpp": "", "gone.cpp": "", ".clang-tidy": ""})
        self.commit(hour=0)

    def run_there(self, *command, **variables):
        env = os.environ | variables
        return subprocess.check_output(command, cwd=self.folder, env=env, text=True).split()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).write_text(text + "\n")

    def commit(self, hour):
        self.run_there("git", "add", "-A")
        identity = "-c", "user.name=test", "-c", "user.email=test@localhost"
        date = f"2026-01-01T{hour:02}:00:00Z"
        self.run_there("git", *identity, "commit", "-q", "-m", "work", GIT_COMMITTER_DATE=date)

    def chosen(self):
        return self.run_there(sys.executable, SCRIPT)

    def test_recent_commits_headers_and_new_files_are_chosen(self):
        self.write({"b.cpp": "// old"})
        self.commit(hour=1)
        self.write({"c.cpp": "// recent"})
        self.commit(hour=18)
        self.write({"deep.hpp": "// newest"})
        self.commit(hour=20)
        self.write({"new.c": ""})
        (self.folder / "gone.cpp").unlink()
        self.assertEqual(self.chosen(), ["a.cpp", "c.cpp", "new.c"])

    def test_everything_is_chosen_with_no_history_or_with_new_checks(self):
        self.assertEqual(len(self.chosen()), 4)
        self.write({".clang-tidy": "Checks: '*'"})
        self.commit(hour=20)
        self.assertEqual(len(self.chosen()), 4)


if __name__ == "__main__":
    unittest.main()
