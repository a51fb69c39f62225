"""The ways to execute a training step: eagerly, compiled, or as a CUDA graph."""
