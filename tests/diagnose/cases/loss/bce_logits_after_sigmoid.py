"""The model ends in a sigmoid, and the loss applies another."""
# expect: loss
import torch
from torch import nn

torch.manual_seed(0)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.out = nn.Linear(6, 8), nn.Linear(8, 1)

    def forward(self, x):
        return torch.sigmoid(self.out(self.body(x).relu())).squeeze(1)  # <- cause


net, criterion = Tagger(), nn.BCEWithLogitsLoss()
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for _ in range(3):
    loss = criterion(net(torch.randn(9, 6)), torch.rand(9).round())
    opt.zero_grad()
    loss.backward()
    opt.step()

# fix: ('Remove `sigmoid`', 'torch.sigmoid(', '(')
