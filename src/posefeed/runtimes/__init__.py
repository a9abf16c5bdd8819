"""What runs a model: torch, OpenVINO, int8 or ONNX. Each is checked against eager torch before it is used."""
