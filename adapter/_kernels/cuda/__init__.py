"""CUDA kernels. A `.cu` file holds device function templates; the backend adds the entry point."""
