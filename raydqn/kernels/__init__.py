"""Python that compiles for both the CPU and the GPU, and the environments written in it."""
