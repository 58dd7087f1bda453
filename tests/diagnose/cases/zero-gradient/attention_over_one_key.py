"""The batch stands where the sequence belongs."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
query, key, value = (nn.Linear(8, 8) for _ in range(3))
x = torch.randn(4, 1, 1, 8)
out = F.scaled_dot_product_attention(query(x), key(x), value(x))  # <- cause
out.square().mean().backward()

# reason: has one key
# fix: ('last dimension but one', '(4, 1, 1, 8)', '(1, 1, 4, 8)')
