"""Prints the C and C++ sources that clang-tidy must read to see all that has changed recently.

That is what is not committed, what the upstream branch lacks, and the commits of the last hours up
to the newest. A header is read through one source that includes it.
"""

import re
import subprocess
from pathlib import Path

RECENT_SECONDS = 3 * 3600


def git(*arguments: str) -> list[str]:
    result = subprocess.run(["git", *arguments], stdout=subprocess.PIPE, text=True, check=True)
    return result.stdout.splitlines()


def changed_files() -> set[str] | None:
    """None if there is no older commit to compare with."""
    newest = int(git("log", "-1", "--format=%ct")[0])
    bases = git("rev-list", "-1", f"--min-age={newest - RECENT_SECONDS}", "HEAD")
    if not bases:
        return None
    upstream = git("for-each-ref", "--format=%(upstream)", "--points-at=HEAD", "refs/heads")
    bases += [f"{branch}..." for branch in upstream if branch]
    changed = {name for base in bases for name in git("diff", "--name-only", base)}
    return changed | set(git("ls-files", "--others", "--exclude-standard"))


def headers_of(name: str, includes: dict[str, list[str]]) -> set[str]:
    found: set[str] = set()
    unread = [name]
    while unread:
        new = {each for each in includes[unread.pop()] if each in includes} - found
        found |= new
        unread += new
    return found


def main() -> None:
    listed = git("ls-files", "--cached", "--others", "--exclude-standard", "*.[ch]pp", "*.[ch]")
    includes = {
        name: [
            f"include/{each}" if each.startswith("kfuse/") else each
            for each in re.findall(r'^#include [<"](.+)[>"]', Path(name).read_text(), re.MULTILINE)
        ]
        for name in listed
        if Path(name).exists()
    }
    seen = {name: headers_of(name, includes) for name in includes if name.endswith((".c", ".cpp"))}
    changed = changed_files()
    chosen = set(seen) if changed is None or ".clang-tidy" in changed else changed & set(seen)
    for header in sorted(changed or ()):
        users = sorted(name for name in seen if header in seen[name])
        if users and chosen.isdisjoint(users):
            chosen.add(min(users, key=lambda name: len(seen[name])))
    print(*sorted(chosen), sep="\n")


if __name__ == "__main__":
    main()
