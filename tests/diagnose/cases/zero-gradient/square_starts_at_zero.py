"""A variance is the square of a parameter that begins at zero, and stays there."""
# expect: zero-gradient
import torch
import torch.nn.functional as F
torch.manual_seed(0)

root = torch.zeros(3, requires_grad=True)  # <- cause
mean = torch.zeros(3, requires_grad=True)
variance = root**2 + 0.1  # <- also
loss = F.gaussian_nll_loss(mean.expand(20, 3), torch.randn(20, 3), variance.expand(20, 3))
loss.backward()

# reason: is exactly zero
