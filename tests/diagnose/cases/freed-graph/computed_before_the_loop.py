"""A positive scale is computed once and used in every step."""
# expect: freed-graph
import torch

torch.manual_seed(0)
raw = torch.zeros(3, requires_grad=True)
scale = raw.exp()  # <- cause
for _ in range(3):
    (scale * torch.randn(3)).square().sum().backward()

# fix: ('anew in each step', '(scale *', '(raw.exp() *')
