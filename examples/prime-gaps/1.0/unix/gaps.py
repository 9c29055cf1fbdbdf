#!/usr/bin/env python3
"""Finds the widest gap between consecutive primes from START up to END, and writes it to `out`."""

import sys
from itertools import compress
from pathlib import Path


def sieve(start: int, end: int) -> bytearray:
    """One flag for each number in the range: 1 if it is prime."""
    flags = bytearray([1]) * (end - start)
    for factor in range(2, int(end**0.5) + 1):
        first = max(factor * factor, -(-start // factor) * factor)
        flags[first - start :: factor] = bytes(len(range(first, end, factor)))
    return flags


def main() -> None:
    start, end = max(2, int(sys.argv[1])), int(sys.argv[2])
    primes = list(compress(range(start, end), sieve(start, end)))
    low, high = max(zip(primes, primes[1:]), key=lambda pair: pair[1] - pair[0])
    Path("out").write_text(f"gap of {high - low} after {low}\n")


if __name__ == "__main__":
    main()
