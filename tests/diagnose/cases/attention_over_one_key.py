"""Each sequence has one token, so queries and keys do not matter."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
query, key, value = nn.Linear(4, 4), nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
x = torch.randn(6, 4).unsqueeze(1)
weights = torch.softmax(query(x) @ key(x).transpose(1, 2), dim=-1)  # <- cause
(weights @ value(x)).square().mean().backward()
