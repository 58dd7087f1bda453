"""Positions are advanced in place after they were used to look up embeddings."""
# expect: in-place
import torch
import torch.nn as nn
torch.manual_seed(0)

table = nn.Embedding(10, 3)
position = torch.zeros(2, dtype=torch.long)
outputs = []
for _ in range(3):
    outputs.append(table(position))
    position += 1  # <- cause
loss = torch.stack(outputs).square().mean()
loss.backward()
