"""Sizes, durations and text as people write and read them."""

import re
from collections.abc import Callable, Iterable

from minga.errors import MingaError

KB, MB, GB, TB = (1 << shift for shift in (10, 20, 30, 40))
MINUTE, HOUR, DAY = 60, 3600, 86400

Progress = Callable[[str, int, int], None]
"""Takes a stage's name, how much of it is done, and its size."""

_SIZES = {"TB": TB, "GB": GB, "MB": MB, "KB": KB, "bytes": 1}
_DURATIONS = {"days": DAY, "hours": HOUR, "minutes": MINUTE, "seconds": 1}
_SPEEDS = {"PFLOPS": 10**15, "TFLOPS": 10**12, "GFLOPS": 10**9, "MFLOPS": 10**6}
_SIZE_WORDS = {"b": 1, "byte": 1, "bytes": 1} | {
    letter + ending: size
    for letter, size in zip("kmgt", (KB, MB, GB, TB), strict=True)
    for ending in ("", "b", "ib")
}
_DURATION_WORDS = {
    word: seconds
    for words, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": MINUTE,
        "h hr hrs hour hours": HOUR,
        "d day days": DAY,
        "w week weeks": 7 * DAY,
    }.items()
    for word in words.split()
}
_QUANTITY = re.compile(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([a-z]*)")


def _parse(value: object, words: dict[str, int], example: str) -> object:
    if not isinstance(value, str):
        return value
    match = _QUANTITY.fullmatch(value.strip().lower())
    if not match or (match[2] and match[2] not in words):
        raise ValueError(f"cannot read {value!r}; write it like {example}")
    return float(match[1]) * words.get(match[2], 1)


def parse_size(value: object) -> object:
    return _parse(value, _SIZE_WORDS, '"200 MB" or "1.5 GB"')


def parse_duration(value: object) -> object:
    return _parse(value, _DURATION_WORDS, '"3 days" or "1.5 hours"')


def split_list(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _show(amount: float, units: dict[str, int]) -> str:
    name, unit = next((item for item in units.items() if amount >= item[1]), [*units.items()][-1])
    return f"{round(amount / unit, 1):g} {name}"


def show_size(size: float) -> str:
    return _show(size, _SIZES)


def show_duration(seconds: float) -> str:
    text = _show(seconds, _DURATIONS)
    return text.removesuffix("s") if text.startswith("1 ") else text


def show_flops(speed: float) -> str:
    return _show(speed, _SPEEDS)


def show_setting(value: object) -> str:
    """As it would be typed."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.12g}"
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def harmless(text: str) -> str:
    """Volunteers' text must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def settings_from(pairs: Iterable[str]) -> dict[str, str | None]:
    """Read KEY=VALUE words. An empty value clears the setting."""
    settings = {}
    for pair in pairs:
        key, has_sign, value = pair.partition("=")
        if not has_sign:
            raise MingaError(f"{pair!r} is not KEY=VALUE; write it with no blanks around the =")
        if key.strip() in settings:
            raise MingaError(f"{key.strip()} is given twice")
        settings[key.strip()] = value.strip() or None
    return settings
