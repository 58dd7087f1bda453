"""The optimizer refuses a scaled tensor."""
# expect: non-leaf
import torch

torch.manual_seed(0)
w = torch.randn(3, requires_grad=True) / 10  # <- cause
opt = torch.optim.SGD([w], lr=0.1)
