"""A model as an ONNX graph for phones. Each predictor adds its own nodes."""
