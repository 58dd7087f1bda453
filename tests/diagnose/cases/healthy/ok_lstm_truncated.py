"""An LSTM whose state is detached between chunks."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
embed, lstm, head = nn.Embedding(12, 8), nn.LSTM(8, 16, 2), nn.Linear(16, 12)
opt = torch.optim.Adam([*embed.parameters(), *lstm.parameters(), *head.parameters()])
text, state, total = torch.randint(12, (121, 3)), None, 0.0
for start in (0, 40, 80):
    out, state = lstm(embed(text[start : start + 40]), state)
    loss = F.cross_entropy(head(out).flatten(0, 1), text[start + 1 : start + 41].flatten())
    opt.zero_grad()
    loss.backward()
    opt.step()
    state = tuple(each.detach() for each in state)
    total += loss.item()
