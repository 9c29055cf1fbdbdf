#!/usr/bin/env python3
"""Counts the words in the file `in`. A job's arguments would be in sys.argv."""

from collections import Counter
from pathlib import Path

counts = Counter(Path("in").read_text("utf-8", "replace").lower().split())
lines = [f"{count} {word}\n" for word, count in counts.most_common()]
Path("out").write_text("".join(lines), "utf-8")
