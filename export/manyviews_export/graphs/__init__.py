"""A model's parts as ONNX graphs."""
