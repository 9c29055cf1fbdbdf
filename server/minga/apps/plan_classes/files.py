"""Reads `plan_class_spec.xml`, and finds classes by name."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lxml import etree
from pydantic import ValidationError

from minga.apps.plan_classes.spec import PlanClassSpec
from minga.errors import MingaError, describe, suggest
from minga.protocol.xmltext import Element

_FIELDS = PlanClassSpec.model_fields
_WITH_OPENCL_VERSION = re.compile(r"(opencl_\w+)_([1-9]0[0-9])")


def read_plan_classes(path: Path) -> list[PlanClassSpec]:
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(path.read_bytes().lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise MingaError(f"{path} is not XML: {error.msg}") from None
    specs: dict[str, PlanClassSpec] = {}
    for element in [root] if root.tag == "plan_class" else root.iterchildren("*"):
        spec = _read_class(element, f"{path}, line")
        if specs.setdefault(spec.name, spec) is not spec:
            raise MingaError(f"{path}, line {element.sourceline}: {spec.name!r} is defined twice")
    if not specs:
        raise MingaError(f"{path} holds no <plan_class>")
    return list(specs.values())


def _read_class(element: Element, where: str) -> PlanClassSpec:
    if element.tag != "plan_class":
        raise MingaError(f"{where} {element.sourceline}: <{element.tag!s}> should be <plan_class>")
    values: dict[str, Any] = {}
    for child in element.iterchildren("*"):
        tag, value = str(child.tag).lower(), (child.text or "").strip()
        if not (field := _FIELDS.get(tag)):
            raise MingaError(
                f"{where} {child.sourceline}: unknown tag <{tag}>; {suggest(tag, _FIELDS)}"
            )
        if isinstance(field.default, list):
            values.setdefault(tag, []).append(value)
        elif tag in values:
            raise MingaError(f"{where} {child.sourceline}: <{tag}> is given twice; keep one")
        elif value or field.annotation is bool:
            values[tag] = value or True
    try:
        return PlanClassSpec.model_validate(values)
    except ValidationError as error:
        problems = describe(error.errors())
        raise MingaError(
            f"{where} {element.sourceline} ({values.get('name')}): {problems}"
        ) from None


@cache
def built_in() -> dict[str, PlanClassSpec]:
    specs = read_plan_classes(Path(__file__).with_name("built_in.xml"))
    return {spec.name: spec for spec in specs}


def find_spec(name: str, own: Mapping[str, PlanClassSpec]) -> PlanClassSpec:
    """A built-in OpenCL class may end in the least version it needs, as in `opencl_nvidia_102`."""
    if not name:
        return PlanClassSpec.model_construct(name="")
    if spec := own.get(name) or built_in().get(name):
        return spec
    if (match := _WITH_OPENCL_VERSION.fullmatch(name)) and (base := built_in().get(match[1])):
        return base.model_copy(update={"name": name, "min_opencl_version": int(match[2])})
    raise MingaError(
        f"there is no plan class {name!r}; {suggest(name, [*own, *built_in()])} "
        "(`minga plan-class add` loads more)"
    )
