"""Triton kernels, specialised for each network, that keep activations on the chip."""
