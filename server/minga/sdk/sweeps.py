"""Jobs for every combination of some parameters' values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from itertools import product
from pathlib import PurePath
from string import Formatter
from typing import Any

from minga.errors import MingaError, suggest
from minga.jobs.spec import JOB_KEYS, SETTINGS, place_of, split_as_a_shell_would

MAX_VALUES = 10_000_000
"""Of one parameter."""

_NUMBER = r"[+-]?\d{1,18}(?:\.\d{1,18})?"
_LIKE_A_RANGE = re.compile(r"[+-]?\.?\d[\d.eE+-]*\s*\.\.")
_RANGE = re.compile(rf"({_NUMBER})\.\.({_NUMBER})(?::({_NUMBER}))?")


def sweep(
    parameters: Mapping[str, Iterable[object]],
    args: str | Sequence[str] | None = None,
    jobs: Iterable[Mapping[str, Any]] = ({},),
) -> Iterator[dict[str, Any]]:
    """A job for each combination, named like `rate=0.1,seed=7`, and that for each of `jobs`.

    `args` is a pattern such as "--rate {rate}". By default it is the values, in order. A parameter
    that the pattern leaves out is an input or a setting.
    """
    for key, values in parameters.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise MingaError(f"the values of {key!r} must be a list, not {values!r:.80}")
    keys, axes = list(parameters), [list(values) for values in parameters.values()]
    words, fields = _pattern([f"{{{key}}}" for key in keys] if args is None else args)
    for key in fields & SETTINGS & set(keys):
        raise MingaError(f"{key} is a setting of Minga's; give the parameter another name")
    spent = fields - JOB_KEYS
    for number, base in enumerate(jobs, 1):
        for field in fields - base.keys() - parameters.keys():
            known = {*parameters, *base} - JOB_KEYS - {"#"}
            problem = f"the arguments name {{{field}}}, which has no value; {suggest(field, known)}"
            raise MingaError(f"{place_of(base, number)}: {problem}")
        own = words_in(base["args"]) if base.get("args") else []
        start = [str(base["name"])] if "name" in base else [f"job{number}"] * (number > 1)
        for values in product(*axes):
            job = {**base, **dict(zip(keys, values, strict=True))}
            try:
                job["args"] = own + [word.format_map(job) for word in words]
            except (ValueError, TypeError) as error:
                raise MingaError(f"cannot fill in the arguments {args!r}: {error}") from None
            for key in spent:
                del job[key]
            if keys:
                job["name"] = ",".join([*start, *map(_label, keys, values, strict=True)])
            yield job


def words_in(args: str | Sequence[object]) -> list[str]:
    try:
        return split_as_a_shell_would(args) if isinstance(args, str) else list(map(str, args))
    except ValueError as error:
        raise MingaError(str(error)) from None


def _pattern(args: str | Sequence[str]) -> tuple[list[str], set[str]]:
    words = words_in(args)
    try:
        parts = [part for word in words for part in Formatter().parse(word)]
    except ValueError:
        raise MingaError(f"a brace in {args!r} is not paired; write {{{{ or }}}} for one") from None
    return words, {field for _, field, _, _ in parts if field is not None}


def fields_in(args: str) -> set[str]:
    """The names between braces."""
    return _pattern(args)[1]


def _label(key: str, value: object) -> str:
    name = value.name if isinstance(value, PurePath) else str(value)
    return f"{key}={name}".replace("/", "_").replace("\\", "_")


def values_in(text: str, most: int = MAX_VALUES) -> list[str]:
    """From `a,b,c`, `1..100` or `0..1:0.25`. They stay as they were typed."""
    values: list[str] = []
    for part in map(str.strip, text.split(",")):
        if match := _RANGE.fullmatch(part):
            values += _range(match[1], match[2], match[3], most - len(values))
        elif part and not _LIKE_A_RANGE.match(part):
            values.append(part)
        else:
            raise MingaError(f"cannot read {text!r}; write it like a,b,c or 1..100 or 0..1:0.25")
    return values


def _range(first: str, last: str, given_step: str | None, most: int) -> list[str]:
    start, end, step = Decimal(first), Decimal(last), Decimal(given_step or 1)
    if not given_step and "." in first + last:
        raise MingaError(f"give {first}..{last} a step, as in {first}..{last}:0.1")
    if not step or not 0 <= (end - start) / step < most:
        raise MingaError(f"{first}..{last} in steps of {step} must give from 1 to {most:,} values")
    width = len(first) if re.fullmatch(r"0\d+", first) else 1
    if "." not in first + last + (given_step or ""):
        return [f"{n:0{width}}" for n in range(int(start), int(end + step.compare(0)), int(step))]
    return [f"{start + n * step:0{width}f}" for n in range(int((end - start) / step) + 1)]
