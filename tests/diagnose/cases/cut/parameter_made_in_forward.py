"""The network that predicts a filter gets no gradient."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)


class Hyper(nn.Module):
    def __init__(self):
        super().__init__()
        self.predict = nn.Linear(3, 12)
        self.layer = nn.Linear(4, 3, bias=False)

    def forward(self, context, x):
        flat = self.predict(context)
        self.layer.weight = nn.Parameter(flat.view(3, 4))  # <- cause
        return self.layer(x)


model = Hyper()
loss = model(torch.randn(3), torch.randn(6, 4)).square().mean()
loss.backward()
