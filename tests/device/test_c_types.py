from cffi import FFI, cparser
from pycparser import CParser

from tuner.device.wgpu_engine.c_types import parse_only_named_typedefs


def test_a_type_is_read_rightly_without_the_typedefs_that_it_does_not_name(monkeypatch):
    # So that it is put back afterwards.
    monkeypatch.setattr(cparser.Parser, "_parse", cparser.Parser._parse)
    parse_only_named_typedefs()
    ffi, texts, parse = FFI(), [], CParser.parse
    ffi.cdef("typedef uint16_t Half; typedef struct { Half x, y; } Pair; typedef int Unrelated;")
    monkeypatch.setattr(CParser, "parse", lambda parser, text: texts.append(text) or parse(parser, text))
    assert ffi.sizeof("Pair[3]") == 12
    assert ffi.typeof("Half(*)(Pair *, size_t)").cname == "uint16_t(*)(Pair *, size_t)"
    assert len(texts) == 2 and "Unrelated" not in "".join(texts)
