"""The magnitude of a spectrum with empty bins gives NaN gradients."""
# expect: non-finite
import torch
torch.manual_seed(0)

taps = torch.ones(8, requires_grad=True)
spectrum = torch.fft.rfft(taps)
size = (spectrum.real**2 + spectrum.imag**2) ** 0.5  # <- cause
loss = (size + 1e-6).log().mean()
loss.backward()
