"""A sum of squares overflows in half precision."""
# expect: non-finite
import torch
torch.manual_seed(0)

weight = torch.randn(8, 8).half().requires_grad_()
x = (120 * torch.randn(4, 8)).half()
h = x @ weight
energy = h.square().sum(-1, keepdim=True)  # <- cause
loss = (h / energy.sqrt()).float().sum() + energy.float().log().mean()
loss.backward()
