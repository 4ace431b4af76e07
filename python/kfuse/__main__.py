"""The kfuse command, which a wheel has beside this file."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "kfuse", ["kfuse", *sys.argv[1:]])


if __name__ == "__main__":
    main()
