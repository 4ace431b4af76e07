"""Every Python block in the manual runs."""

import re
from pathlib import Path

import pytest
from conftest import need, run_python

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = {
    f"{page.stem}_{i}": block
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    for i, block in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", BLOCKS)
def test_block(name, tmp_path):
    for module in re.findall(r"import (torch|sklearn)", BLOCKS[name]):
        need(module)
    run_python(BLOCKS[name], cwd=tmp_path)


def test_the_version_is_the_librarys():
    import kfuse

    assert f'\nversion = "{kfuse.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
    assert "README_0" in BLOCKS
