"""A gradient penalty needs the second derivative of fused attention."""
# expect: cut
from torch.nn.attention import SDPBackend, sdpa_kernel
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net, x = nn.Linear(4, 4), torch.rand(1, 2, 3, 4, requires_grad=True)
h = net(x)
out = F.scaled_dot_product_attention(h, h, h)  # <- cause
(slope,) = torch.autograd.grad(out.sum(), x, create_graph=True)
slope.square().sum().backward()

# fix: ('sdpa_kernel', 'out = ', 'with sdpa_kernel(SDPBackend.MATH): out = ')
