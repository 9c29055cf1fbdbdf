"""Folders that sit at the top of a checkout, and inside the package once installed."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]

EXAMPLES = _ROOT / "examples"
MIGRATIONS = _ROOT / "migrations"
TEMPLATES = _ROOT / "templates"
