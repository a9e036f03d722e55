"""Compiles look-ups against an exported header."""

import json
import subprocess
from pathlib import Path

import jinja2

COMPILERS = {"C99": ["gcc", "-std=c99"], "C++11": ["g++", "-x", "c++", "-std=c++11", "-O2"]}
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow", "-Wconversion"]
ELSEWHERE = """#include "tuner_configs.h"
const tuner_config *find_elsewhere(const tuner_call *call, const tuner_adapter *adapter, tuner_match *match) {
  return tuner_find(call, adapter, match);
}
"""
MATCHES = ["name", "ids", "architecture", "vendor", "engine", "fallback", None]


def looked_up(compiler, exported, tmp_path, lookups):
    """For each call and device: the match, the tuned adapter's name, the config and what is said of it."""
    template = jinja2.Template(Path(__file__).with_name("lookups.c.jinja").read_text(), trim_blocks=True)
    (tmp_path / "main.c").write_text(template.render(lookups=lookups))
    (tmp_path / "elsewhere.c").write_text(ELSEWHERE)
    command = [*COMPILERS[compiler], *STRICT, "-I", exported, "main.c", "elsewhere.c", "-o", "ask"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[:3000]
    lines = subprocess.check_output(tmp_path / "ask", text=True).splitlines()
    return [answer_in(*json.loads(line)) for line in lines]


def answer_in(match, name=None, facts=None, *knobs):
    def text(digits):
        return bytes.fromhex(digits).decode()

    config = {}
    for knob, kind, integer, number, spelled in knobs:
        value = config[text(knob)] = [integer, float(number), bool(integer), text(spelled)][kind]
        assert isinstance(value, str) or (text(spelled), number) == (json.dumps(value), value)
    return MATCHES[match], name and text(name), config, facts
