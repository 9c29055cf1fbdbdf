"""The templates, and how they show figures and text."""

import re
from datetime import UTC, datetime
from functools import cache, lru_cache
from zlib import crc32

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from minga.apps.manifest import version_label
from minga.bundle import TEMPLATES
from minga.protocol.resources import LABELS
from minga.units import counted, harmless, show_duration, show_flops, show_setting, show_size
from minga.web.pages.charts import chart, hourly, sampled

PAGE_SIZE = 50
STATIC = TEMPLATES / "static"
HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'self'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}

# Images would load from other sites.
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table").disable("image")


@lru_cache(200)
def markdown(text: str) -> Markup:
    return Markup(_MARKDOWN.render(text))


def terms_in_force(own: str) -> str:
    return own or (TEMPLATES / "terms.md").read_text("utf-8")


@cache
def _static(name: str) -> str:
    return f"static/{name}?{crc32((STATIC / name).read_bytes()):x}"


def _number(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 or amount == int(amount) else f"{amount:.3g}"


def _short(amount: float) -> str:
    for letter, unit in {"T": 1e12, "B": 1e9, "M": 1e6, "k": 1e3}.items():
        if amount >= 10 * unit or (amount >= unit > 1e3):
            return _number(amount / unit) + letter
    return _number(amount)


def _roughly(seconds: float) -> str:
    amount, unit = show_duration(seconds).split()
    return counted(round(float(amount)), unit.removesuffix("s"))


def _when(moment: datetime | None) -> Markup:
    if not moment:
        return Markup("never")
    ago = (datetime.now(UTC) - moment).total_seconds()
    said = (
        "just now"
        if abs(ago) < 2
        else f"{_roughly(ago)} ago"
        if ago > 0
        else f"in {_roughly(-ago)}"
    )
    return Markup('<time datetime="{0:%FT%TZ}" title="{0:%F %T} UTC">{1}</time>').format(
        moment, said
    )


def _sentence(text: str) -> str:
    """A first word that is a name or a setting keeps its spelling."""
    text = text[:1].upper() + text[1:] if re.match(r"[a-z]+[ ,;]", text) else text
    return text if text.endswith((".", "?")) else f"{text}."


def _with_code(text: str) -> Markup:
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


templates = Environment(
    loader=FileSystemLoader(TEMPLATES / "pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "counted": counted,
    "date": lambda moment: f"{moment.day} {moment:%B %Y}",
    "duration": lambda seconds: "-" if seconds is None else show_duration(seconds),
    "flops": show_flops,
    "harmless": harmless,
    "markdown": markdown,
    "number": _number,
    "percent": lambda share: f"{100 * share:.3g}%",
    "resource": LABELS.__getitem__,
    "roughly": _roughly,
    "sentence": _sentence,
    "short": _short,
    "size": lambda size: "not reported" if size is None else show_size(size),
    "typed": show_setting,
    "when": _when,
    "with_code": _with_code,
}
templates.globals |= {
    "chart": lambda series, unit="short": chart(series, templates.filters[unit]),
    "hourly": hourly,
    "page_size": PAGE_SIZE,
    "sampled": sampled,
    "static": _static,
    "terms_in_force": terms_in_force,
    "version_label": version_label,
}
