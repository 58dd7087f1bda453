"""Huge inputs saturate the softmax of fused attention."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
query, key, value = (nn.Linear(8, 8) for _ in range(3))
x = 255 * torch.randn(1, 1, 4, 8)
out = F.scaled_dot_product_attention(query(x), key(x), value(x))  # <- cause
out.mean().backward()

# reason: is saturated
# fix: ('Normalise', '255 * ', '')
