"""The bundle's `tuner.js`: the loader, joined with the files that it imports."""

import re
from pathlib import Path

_SOURCE = Path(__file__).with_name("tuner.js")
_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def loader_text() -> str:
    """The files share one scope, so their top-level names must differ. Each comes after its imports."""
    texts: dict[Path, str] = {}

    def add(importer: Path) -> str:
        text = importer.read_text("utf-8")
        for name in _IMPORT.findall(text):
            if (path := (importer.parent / name).resolve()) not in texts:
                texts[path] = _EXPORT.sub("", add(path))
        return re.sub(r"\n{3,}", "\n\n", _IMPORT.sub("", text))

    heading, _, own = add(_SOURCE).partition("\n\n")
    return "\n".join([heading + "\n", *texts.values(), own])
