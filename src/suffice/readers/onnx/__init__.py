"""Readers for ONNX."""
