"""The attention weights are all 1 and the layer that scores the tokens has zero gradient."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Pooler(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(5, 8)
        self.rate = nn.Linear(8, 1, bias=False)
        self.decide = nn.Linear(8, 3)

    def forward(self, words):
        tokens = torch.tanh(self.encode(words))
        weights = self.rate(tokens).softmax(dim=-1)  # <- cause
        self.last_weights = weights.detach()
        return self.decide((weights * tokens).sum(1)).log_softmax(dim=-1)


pool = Pooler()
words, topic = torch.randn(4, 9, 5), torch.randint(3, (4,))
loss = F.nll_loss(pool(words), topic)
loss.backward()

# reason: dimension of size 1
# fix: ('dimension that holds', '.softmax(dim=-1)', '.softmax(dim=1)')
