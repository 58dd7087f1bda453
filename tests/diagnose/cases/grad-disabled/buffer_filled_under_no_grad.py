"""A mixing matrix is refreshed from its logits before each step, and the logits never move."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Parameter(torch.randn(4, 4))
        self.head = nn.Linear(4, 2)
        self.register_buffer("mix", torch.eye(4))

    def forward(self, x):
        with torch.no_grad():  # <- cause
            self.mix.copy_(self.logits.softmax(-1))  # <- also
        return self.head(x @ self.mix)


model = Mixer()
loss = F.cross_entropy(model(torch.randn(8, 4)), torch.randint(2, (8,)))
loss.backward()
