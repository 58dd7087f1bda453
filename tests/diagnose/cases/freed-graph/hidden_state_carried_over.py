"""The first chunk of the sequence trains and the second raises about going through the graph twice."""
# expect: freed-graph
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(1, 7)
        self.read = nn.Linear(7, 1)
        self.memory = torch.zeros(2, 7)

    def forward(self, chunk):
        h, guesses = self.memory, []
        for value in chunk:
            h = self.cell(value, h)  # <- also
            guesses.append(self.read(h))
        self.memory = h  # <- cause
        return torch.stack(guesses)


model = Forecaster()
series = torch.linspace(0, 9, 32).sin().view(16, 2, 1)
curve = []
for start in (0, 5, 10):
    model.zero_grad()
    loss = F.mse_loss(model(series[start : start + 5]), series[start + 1 : start + 6])
    curve.append(loss.detach())
    loss.backward()

# fix: ('.detach()', 'self.memory = h', 'self.memory = h.detach()')
