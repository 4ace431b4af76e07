"""Random scripts of views, writes and exports, as Python source that either library can run."""

import math
import random
import re
import threading
import warnings

import numpy

SMALL_SHAPES = [(24,), (6, 8), (4, 3, 4)]
# About each size from which an op, a function, or a single op in place is recorded.
LARGE_SHAPES = [(90, 91), (91, 91), (255, 257), (16, 64, 64), (131_071,), (362, 363)]
DTYPES = ["float64"] * 4 + ["int16", "int64", "complex128", "float32"]

VIEWS = [
    "x.T",
    "x.reshape(-1)",
    "x.reshape(ROWS, -1)",
    "x.reshape(ROWS, -1, order='F')",
    "x.ravel()",
    "x.ravel('K')",
    "x.real",
    "x.imag",
    "np.flip(x)",
    "np.swapaxes(x, 0, -1)",
    "np.broadcast_to(x, (2, *x.shape))",
    "np.einsum('ii->i', x[:2, :2].reshape(2, 2))",
    "np.lib.stride_tricks.sliding_window_view(x, 2, 0)",
    "np.asarray(x)",
]
RESULTS = [
    "x.copy()",
    "x.copy('K')",
    "x + 1",
    "-x",
    "x * 2 - x[::-1]",
    "x + x[:1]",
    "np.sum(x, 0)",
    "x - np.sum(x) % 4",
    "np.where(MASK, x, 2)",
    "np.roll(x, 1, 0)",
    "np.concatenate([x, x[:1]])",
    "x.astype('float64')",
    "np.ones_like(x)",
    "x[MASK]",
    "x[MASK] + 1",
    "x[MASK].sum()",
]
WRITES = [
    "x[KEY] = 7",
    "x[KEY] += 3",
    "x[KEY] = x[KEY] * 2 % 64",
    "x[KEY] = LIKE(y, x[KEY])",
    "x += 1",
    "x -= LIKE(y, x)",
    "x[...] = x[::-1] + 1",
    "x[1:] = x[:-1] - x[1:]",
    "x[1:] += x[:-1]",
    "x[MASK] = 5",
    "m = MASK; x[m] = x[m] * 2 - LIKE(y, x)[m]",
    "x[MASK] += 1",
    "t = x + 2; x[...] = t; NEW = t",
    "t = x[1:] + 2; x[:-1] = t; NEW = t",
    "np.add(x, 1, out=x)",
    "x.fill(3)",
]
# These are for the CPU, outside a capture.
OUTSIDE = [
    "NEW = numpy.asarray(x)",
    "NEW = numpy.asarray(memoryview(x))",
    "NEW = numpy.from_dlpack(x)",
    "NEW = numpy.array(x, order='F')",
    "NEW = np.asarray(numpy.array(x))",
    "NEW = np.lib.stride_tricks.as_strided(x, x.shape, x.strides)",
    "NEW = x.view('uint8')[..., ::3] + 0",
    "x.flat[1] = 9",
    "np.putmask(x, MASK, 4)",
    "in_threads(np, x)",
    "x.tolist()",
    "x = None",
    "x = None",
]


def in_threads(np, x):
    labels = np.arange(x.size).reshape(x.shape) % 3

    def write(label):
        x[labels == label] = label + 1

    threads = [threading.Thread(target=write, args=(label,)) for label in range(3)]
    x[...] = x  # It raises here if it is read-only.
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def namespace(np):
    def like(y, x):
        return np.asarray(y).reshape(-1)[: x.size].reshape(x.shape).astype(x.dtype)

    return {"np": np, "numpy": numpy, "in_threads": in_threads, "LIKE": like}


class Script:
    """Its lines use `v0`, and make `v1` and so on. They are drawn by running them with NumPy."""

    def __init__(self, seed, shapes, steps, *, is_outside, needs_values=True):
        self.draw = draw = random.Random(seed)
        shape = draw.choice(shapes)
        values = numpy.arange(math.prod(shape)).reshape(shape) % 61
        self.first = values.astype(draw.choice(DTYPES), order=draw.choice("CCF"))
        self.lines = []
        self.names = namespace(numpy) | {"v0": self.first.copy("K")}
        self.live = ["v0"]
        kinds = [["x[KEY]"], VIEWS, RESULTS, WRITES, WRITES, *[OUTSIDE] * is_outside]
        while len(self.lines) < steps:
            kind = draw.choice(kinds)
            form = draw.choice(kind)
            if not needs_values and form in ("x[MASK]", "x[MASK] + 1"):
                continue
            self.add(form if kind in (WRITES, OUTSIDE) else f"NEW = {form}")

    def key(self, shape):
        def item(extent, kinds):
            start, stop = sorted(self.draw.randint(0, extent) for _ in range(2))
            picks = [self.draw.randrange(-extent, extent or 1) for _ in range(2)]
            forms = [":", "1:-1", "1:", "::2", "::-1", f"{start}:{stop}", str(picks[0]), str(picks)]
            return self.draw.choice(forms[:kinds])

        kinds = self.draw.choice([3, 7, 7, 8])
        return ", ".join([item(extent, kinds) for extent in shape] or ["..."])

    def add(self, form):
        x, y = self.draw.choice(self.live), self.draw.choice(self.live)
        array, new = self.names[x], f"v{len(self.lines) + 1}"
        if not isinstance(array, numpy.ndarray) or array.ndim > 4:
            return
        if form == "x = None" and len(self.live) < 3:
            return
        rows = self.draw.choice([n for n in range(1, 9) if array.size % n == 0])
        line = form.replace("MASK", f"(x.real % 3 < {self.draw.choice([1, 2])})")
        line = line.replace("KEY", self.key(array.shape)).replace("ROWS", str(rows))
        line = re.sub(r"\bx\b", x, re.sub(r"\by\b", y, line.replace("NEW", new)))
        try:
            with warnings.catch_warnings(action="error"):
                exec(line, self.names)
        except (ValueError, IndexError, TypeError, BufferError, Warning):
            return
        self.lines.append(line)
        self.live = [name for name in [*self.live, new] if self.names.get(name) is not None]
        if not any(isinstance(self.names[name], numpy.ndarray) for name in self.live):
            self.names["v0"], self.live = self.first.copy("K"), [*{*self.live, "v0"}]
            self.lines[-1] += "; v0 = np.array(first)"
            self.live.sort()

    def run(self, np, first):
        """Gives what each name that is left has."""
        names = namespace(np) | {"v0": first, "first": self.first}
        del first
        exec("\n".join(self.lines), names)
        return [names[name] for name in self.live]

    def __str__(self):
        return "\n".join(
            [f"# {self.first.dtype}, {self.first.shape}, {self.first.strides}", *self.lines]
        )
