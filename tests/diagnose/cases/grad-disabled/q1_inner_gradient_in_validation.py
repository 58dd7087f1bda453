"""The gradient of a resizing loss is available in training and raises in validation."""
# expect: grad-disabled
import torch
import torch.nn.functional as F

torch.manual_seed(0)


def correction(state, small):
    probe = state.detach().clone().requires_grad_()
    misfit = F.mse_loss(F.interpolate(probe, size=small.shape[-2:], mode="bicubic"), small)
    misfit.backward()
    return probe.grad


state, small = torch.randn(1, 2, 12, 12), torch.randn(1, 2, 6, 6)
with torch.no_grad():  # <- cause
    state = state - correction(state, small)

# reason: recording `interpolate` on `probe`
