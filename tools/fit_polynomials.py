"""Prints the coefficients in jit/cpu/codegen/math.cpp and CUDA's prelude. Needs NumPy and SciPy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import special

Curve = Callable[[NDArray[np.float64]], NDArray[np.float64]]


def fit(name: str, curve: Curve, weight: Curve, span: tuple[float, float], degree: int) -> None:
    """Minimises the largest weighted error by Lawson's iteration.

    Each coefficient is rounded to float32 before the higher ones are fitted again, so that they
    make up for its rounding.
    """
    low, high = span
    x = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(4000) + 0.5) / 4000)
    rest, weights, scale = curve(x), weight(x), max(abs(low), abs(high))
    coefficients = []
    for lowest in range(degree + 1):
        powers = np.stack([(x / scale) ** k for k in range(lowest, degree + 1)], axis=1)
        basis, target, emphasis = powers * weights[:, None], rest * weights, np.ones_like(x)
        for _ in range(300):
            root = np.sqrt(emphasis)
            solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
            error = np.abs(basis @ solution - target)
            emphasis = emphasis * (error / error.max() + 1e-3)
            emphasis /= emphasis.sum()
        coefficients.append(np.float32(solution[0] / scale**lowest))
        rest = rest - float(coefficients[-1]) * x**lowest
    print(f"{name} = {{{', '.join(map(str, coefficients))}}};")


def main() -> None:
    reach = float(np.log(2)) / 2 * 1.001
    fit(
        "expm1_fit",
        lambda r: (np.expm1(r) - r) / r**2,
        lambda r: r * r / abs(np.expm1(r)),
        (-reach, reach),
        4,
    )
    fit(
        "quick_exp_fit", lambda r: np.expm1(r) / r, lambda r: abs(r) / np.exp(r), (-reach, reach), 4
    )
    fit(
        "log_fit",
        lambda r: (np.log1p(r) - r) / r**2,
        lambda r: r * r / abs(np.log1p(r)),
        (2**-0.5 - 1, 2**0.5 - 1),
        7,
    )
    fit(
        "sine_fit",
        lambda u: (np.sinc(np.sqrt(u) / np.pi) - 1) / u,
        lambda u: u / np.sinc(np.sqrt(u) / np.pi),
        (0, (np.pi / 4 * 1.06) ** 2),
        2,
    )
    fit(
        "cosine_fit",
        lambda u: -(np.sinc(np.sqrt(u) / (2 * np.pi)) ** 2) / 2,
        lambda u: u / np.cos(np.sqrt(u)),
        (0, (np.pi / 4 * 1.06) ** 2),
        3,
    )
    fit(
        "erf_fit",
        lambda u: special.erf(np.sqrt(u)) / np.sqrt(u) - 1,
        lambda u: np.sqrt(u) / special.erf(np.sqrt(u)),
        (0, 1),
        6,
    )
    fit(
        "log_erfc_fit",
        lambda t: np.log(special.erfc(t + 1)),
        lambda t: special.erfc(t + 1),
        (0, 3),
        6,
    )
    fit(
        "log_tail_fit",
        lambda t: special.log_ndtr(-t),
        lambda t: np.clip(special.ndtr(-t) * 8, 1e-3, 1),
        (0, 6.5),
        10,
    )
    fit(
        "rough_tail_fit",
        lambda t: special.log_ndtr(-t) / np.log(2),
        lambda t: np.where(t < 5.5, 1, 1 / 8),
        (0, 14.5),
        9,
    )


if __name__ == "__main__":
    main()
