"""A sampled choice selects an embedding, and its logits never learn."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
chooser, table = nn.Linear(3, 4), nn.Embedding(4, 2)
choice = torch.distributions.Categorical(logits=chooser(torch.randn(6, 3))).sample()  # <- cause
table(choice).square().mean().backward()
