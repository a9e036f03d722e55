"""The dtypes that a spec may name."""

# The publisher stores bool and the small integers one to a 32-bit word, and its metrics count them so.
STORED_BYTES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int64": 8,
    "uint64": 8,
    **dict.fromkeys(("bool", "int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "uint32"), 4),
}
