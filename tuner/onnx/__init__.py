"""Imports the calls of an ONNX model as spec files."""
