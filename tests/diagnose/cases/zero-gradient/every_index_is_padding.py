"""The only segment in use has the padding index."""
# expect: zero-gradient
import torch
import torch.nn as nn

torch.manual_seed(0)
words, segments = nn.Embedding(9, 4), nn.Embedding(2, 4, padding_idx=0)
ids = torch.randint(9, (2, 3))
h = words(ids) + segments(torch.zeros_like(ids))  # <- cause
h.square().mean().backward()

# reason: equals its `padding_idx`
# fix: ('no real entry', '2, 4, padding_idx=0', '3, 4, padding_idx=2')
