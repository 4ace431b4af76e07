"""Long float64 expressions, of the kind that equations of state and generated code are.

Each takes a namespace and arrays in (-1, 1). Their coefficients are random: only the form matters.
"""

import functools
import itertools
import random
from collections.abc import Callable, Iterable
from typing import Any

from .workloads import Array


def horner(t: Array, terms: Iterable[Any]) -> Array:
    return functools.reduce(lambda total, term: total * t + term, terms)


def seawater(xp: Any, salt: Array, heat: Array, depth: Array) -> Array:
    """A Gibbs function's derivatives, nested by hand, with the shared parts written out again."""
    dice = random.Random(1)

    def nest(variables: list[Callable[[], Array]], degree: int) -> Any:
        if not variables or degree == 0:
            return dice.uniform(-1, 1)
        return nest(variables[1:], degree) + variables[0]() * nest(variables, degree - 1)

    def derivative() -> Array:
        scaled = [lambda: xp.sqrt(0.5 * (salt + 1.5)), lambda: heat * 0.8, lambda: depth * 0.9]
        return nest(scaled, 5)

    by_heat, by_depth, by_both = derivative(), derivative(), derivative()
    return (by_heat * by_both - by_depth) / (by_both * by_both + by_depth * by_depth + 2)


def helmholtz(xp: Any, density: Array, coldness: Array) -> Array:
    """A sum of 56 terms in powers and decays, as for water and steam."""
    dice = random.Random(2)
    delta, tau = density * 0.4 + 1, coldness * 0.4 + 1

    def power(x: Array, exponent: int) -> Array:
        return functools.reduce(xp.multiply, [x] * exponent)

    total = xp.log(delta)
    for term in range(56):
        value = dice.uniform(-1, 1) * power(delta, dice.randint(1, 6))
        value = value * power(tau, dice.randint(1, 7))
        total = total + (value * xp.exp(-power(delta, term % 4 + 1)) if term >= 7 else value)
    return total


def monomials(_xp: Any, *variables: Array) -> Array:
    """A polynomial in four variables, term by term: first a list of them all, then their sum."""
    dice = random.Random(3)
    powers = [[1.0, *itertools.accumulate([x] * 5, lambda a, b: a * b)] for x in variables]
    terms = [
        functools.reduce(
            lambda a, b: a * b,
            (row[n] for row, n in zip(powers, exponents, strict=True) if n),
            dice.uniform(-1, 1),
        )
        for exponents in itertools.product(range(6), repeat=4)
        if 0 < sum(exponents) <= 5
    ]
    return sum(terms[1:], terms[0])


def harmonics(xp: Any, x: Array, y: Array, z: Array) -> Array:
    """A field from its spherical harmonics to degree 11, by their recurrences."""
    dice = random.Random(4)
    scale = 1 / xp.sqrt(x * x + y * y + z * z + 0.1)
    x, y, z = x * scale, y * scale, z * scale
    total, cosine, sine = z, x, y
    for order in range(1, 12):
        before, legendre = 0.0, 1.0
        for degree in range(order + 1, 13):
            gap = degree - order
            after = z * legendre * ((2 * degree - 1) / gap) - before * ((degree + order - 1) / gap)
            before, legendre = legendre, after
            wave = cosine * dice.uniform(-1, 1) + sine * dice.uniform(-1, 1)
            total = total + legendre * wave
        cosine, sine = cosine * x - sine * y, sine * x + cosine * y
    return total


def kinetics(xp: Any, heat: Array, *amounts: Array) -> Array:
    """The heat that 36 reactions between six species give off."""
    dice = random.Random(5)
    kelvin = heat * 200 + 1000
    total = heat
    for _ in range(36):
        forward = xp.exp(dice.uniform(0, 0.3) * xp.log(kelvin) - dice.uniform(500, 3000) / kelvin)
        a, b, c, d = (dice.choice(amounts) + 1 for _ in range(4))
        balance = 2 + heat * dice.uniform(-1, 1)
        total = total + dice.uniform(-1, 1) * forward * (a * b - c * d / balance)
    return total


def rational(xp: Any, x: Array, y: Array) -> Array:
    """Eight regions, each with a quotient of polynomials of its own."""
    dice = random.Random(6)
    result = x
    for region in range(8):
        above, below = (
            horner(x, (horner(y, [dice.uniform(-0.1, 0.1) for _ in range(4)]) for _ in range(4)))
            for _ in range(2)
        )
        result = xp.where(x + y > region / 2 - 2, above / (below + 2), result)
    return result


# With the number of arrays that each takes.
EXPRESSIONS: dict[str, tuple[Callable[..., Array], int]] = {
    "seawater": (seawater, 3),
    "helmholtz": (helmholtz, 2),
    "monomials": (monomials, 4),
    "harmonics": (harmonics, 3),
    "kinetics": (kinetics, 7),
    "rational": (rational, 2),
}
