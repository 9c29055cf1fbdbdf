#!/usr/bin/env python3
"""Lights one edge of a random forest, and prints the share of its trees that burn."""

import random
import sys

SIDE = 150


def main() -> None:
    density, chance = float(sys.argv[1]), random.Random(int(sys.argv[2]))
    trees = {(x, y) for x in range(SIDE) for y in range(SIDE) if chance.random() < density}
    planted = len(trees)
    burning = {(x, y) for x, y in trees if x == 0}
    while burning:
        trees -= burning
        near = (((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)) for x, y in burning)
        burning = trees.intersection(place for places in near for place in places)
    print(1 - len(trees) / max(planted, 1))


if __name__ == "__main__":
    main()
