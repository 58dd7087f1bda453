"""The decoder is fed its own argmax at every other step."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

embed, cell, out = nn.Embedding(7, 4), nn.GRUCell(4, 4), nn.Linear(4, 7)
text, h, loss = torch.randint(7, (6, 3)), None, 0
token = text[0]
for step in range(1, 6):
    h = cell(embed(token), h)
    logits = out(h)
    loss = loss + F.cross_entropy(logits, text[step])
    token = logits.argmax(1).detach() if step % 2 else text[step]
loss.backward()
