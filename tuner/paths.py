"""Where the folders that ship with the package are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
# A wheel holds them under `bundled`; a checkout, beside the package.
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

KERNELS = _ROOT / "kernels"
SPECS = _ROOT / "specs"
MIGRATIONS = _ROOT / "migrations"
