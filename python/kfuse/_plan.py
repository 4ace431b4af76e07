"""A plan as text, which draws itself in a notebook."""

import html
import re
import shutil
import subprocess


class Plan(str):
    """What `explain` gives: a string for people to read, with `dot` as the same for Graphviz."""

    dot: str

    def __new__(cls, text: str, dot: str = "") -> "Plan":
        plan = super().__new__(cls, text)
        plan.dot = dot
        return plan

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """Graphviz's picture if that is installed, and otherwise a box for each kernel."""
        if program := shutil.which("dot"):
            drawn = subprocess.run(
                [program, "-Tsvg"],
                input=self.dot,
                capture_output=True,
                encoding="utf-8",
                check=True,
            )
            return "".join(re.findall(r"<svg.*?</svg>", drawn.stdout, re.DOTALL))
        style = "border: 1px solid gray; border-radius: 6px; padding: 6px; margin: 4px 0"
        head, *steps = re.split(r"\n(?=kernel |external op )", self)
        boxes = "".join(f'<pre style="{style}">{html.escape(step)}</pre>' for step in steps)
        return f"<pre>{html.escape(head)}</pre>{boxes}"
