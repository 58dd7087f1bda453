"""A key cache is filled step by step while earlier steps still need it."""
# expect: in-place
import torch
import torch.nn as nn
torch.manual_seed(0)

key, query = nn.Linear(4, 4), nn.Linear(4, 4)
cache, total = torch.zeros(5, 4), 0
for step, token in enumerate(torch.randn(5, 4)):
    cache[step] = key(token)  # <- cause
    total = total + (cache[: step + 1] @ query(token)).logsumexp(0)
total.backward()
