"""Applies some changes to a set of settings."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from minga.errors import MingaError, describe, suggest

Changes = Mapping[str, Any]
"""A value of None clears a setting."""


@contextmanager
def in_words() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise MingaError(describe(error.errors())) from None


def changed_settings[Model: BaseModel](
    model: type[Model], current: Changes, changes: Changes
) -> Model:
    for key in changes.keys() - model.model_fields.keys():
        raise MingaError(f"there is no setting {key!r} here; {suggest(key, model.model_fields)}")
    merged = {key: value for key, value in {**current, **changes}.items() if value is not None}
    with in_words():
        return model.model_validate(merged)
