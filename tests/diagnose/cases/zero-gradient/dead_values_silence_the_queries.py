"""Dead values leave the queries and keys without a gradient too."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
query, key, value, out = (nn.Linear(4, 4) for _ in range(4))
x = torch.randn(1, 2, 5, 4)
v = (value(x) - 100).relu()  # <- cause
(x + out(F.scaled_dot_product_attention(query(x), key(x), v))).square().mean().backward()
