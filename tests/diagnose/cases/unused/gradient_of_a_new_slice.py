"""The gradient is asked for a slice that was made after the forward pass."""
# expect: unused
import torch

torch.manual_seed(0)
x = torch.randn(6, 2, requires_grad=True)
u = x.sin().sum()
torch.autograd.grad(u, x[:, 0])  # <- cause
