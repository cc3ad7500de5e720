"""Speed and memory beside PyTorch, JAX, scikit-learn and ONNX Runtime. Run `make bench`."""
