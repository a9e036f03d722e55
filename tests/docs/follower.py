"""Follows a tutorial as its reader would, with the commands and files that stand in its Markdown.

| a fenced block of | is |
|---|---|
| `sh` | Run, in the folder and with the variables that the last one left. `# fails` expects status 1. |
| `text` | What the command before it shows. |
| `diff` | Applied to the file that the paragraph before it names last. |
| anything else | Saved as that file. |
"""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PATIENCE_S = 600
# `make test` has done as much, for the environment that these tests run in.
INSTALLING = ("make study", ". .venv/bin/activate", "pip install -e '.[ort]' huggingface_hub")
SHELL = """touch "$STATE"; . "$STATE"; trap '{ export -p; printf "cd %q" "$PWD"; } > "$STATE"' EXIT\n"""


@dataclass
class Step:
    language: str
    content: str
    paragraph: str
    shown: str = ""
    printed: str = ""

    @property
    def file(self):
        return re.search(r"`([^`]+)`:$", self.paragraph)[1]


def steps_of(page):
    steps, paragraph = [], ""
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        assert token.type != "code_block", f"an indented block would not be run: {token.content}"
        if token.type == "inline":
            paragraph = token.content
        elif token.type == "fence" and token.info == "text":
            steps[-1].shown = token.content.strip()
        elif token.type == "fence":
            steps.append(Step(token.info, token.content, paragraph))
    return steps


def patched(text, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] in sides) for sides in (" -", " +"))
    assert text.count(old) == 1, old
    return text.replace(old, new)


class Follower:
    def __init__(self, name, home):
        self.steps = steps_of(ROOT / "docs/tutorials" / name)
        self._checkout, self._state = home / "checkout", home / "shell-state"
        self._checkout.mkdir()

    @contextmanager
    def _shell(self, script):
        """Standard error is part of the output, as on a terminal."""
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with subprocess.Popen(
            ["bash", "-ec", SHELL + script],
            cwd=self._checkout,
            env=os.environ | {"PATH": path, "STATE": str(self._state), "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def ask(self, script, status=0):
        with self._shell(script) as process:
            printed, _ = process.communicate(timeout=PATIENCE_S)
        assert process.returncode == status, script + printed
        return printed.strip()

    @property
    def folder(self):
        return Path(self.ask("pwd"))

    def _do(self, step):
        if step.language == "sh":
            script = "\n".join(line for line in step.content.splitlines() if line not in INSTALLING)
            step.printed = self.ask(script, status=1 if script.endswith("# fails") else 0)
            print(f"$ {script}\n{step.printed}")
        else:
            file = self.folder / step.file
            text = patched(file.read_text("utf-8"), step.content) if step.language == "diff" else step.content
            file.write_text(text, "utf-8")
        return step

    def _reach(self, command):
        while not (step := self.steps.pop(0)).content.startswith(command):
            assert not step.shown, f"no test looks at the output of {step.content}"
            self._do(step)
        return step

    def through(self, command):
        """Does every step up to the next that begins with `command`, and that one."""
        return self._do(self._reach(command))

    @contextmanager
    def during(self, command, adapt):
        """Likewise for a command that waits for the reader. `adapt` keeps it to a free port of loopback."""
        step = self._reach(command)
        with self._shell(adapt(step.content.strip())) as process:
            yield step, process
