"""The hidden state is detached between chunks, and validation runs under no_grad."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

rnn, read = nn.GRU(2, 6), nn.Linear(6, 2)
optimizer = torch.optim.Adam([*rnn.parameters(), *read.parameters()])
series, state, history = torch.randn(25, 3, 2), None, []
for start in range(0, 24, 6):
    out, state = rnn(series[start : start + 6], state)
    state = state.detach()
    loss = F.mse_loss(read(out), series[start + 1 : start + 7])
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(rnn.parameters(), 1.0)
    optimizer.step()
    history.append(loss.item())
with torch.no_grad():
    validation_loss = F.mse_loss(read(rnn(series[:-1])[0]), series[1:])
