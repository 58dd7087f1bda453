"""A Gaussian kernel is far too narrow for the distances."""
# expect: vanishing
import torch

torch.manual_seed(0)
centre = torch.zeros(3, requires_grad=True)
squares = (2 + torch.rand(8, 3) - centre).square().sum(1)
closeness = torch.exp(-squares / 0.5)  # <- cause
(1 - closeness).mean().backward()
