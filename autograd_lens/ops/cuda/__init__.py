"""The CUDA back end: csrc/kernels.cu, compiled by NVRTC on first use."""
