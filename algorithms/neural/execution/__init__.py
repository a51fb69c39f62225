"""How a step is carried out: eagerly, traced, compiled, or as a CUDA graph."""
