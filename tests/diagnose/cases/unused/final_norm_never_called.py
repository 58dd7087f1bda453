"""Every parameter of the model has a gradient except those of one normalisation layer."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class TinyLM(nn.Module):
    def __init__(self, width=10, symbols=17):
        super().__init__()
        self.lookup = nn.Embedding(symbols, width)
        self.opening = nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 24), nn.GELU(), nn.Linear(24, width))
        self.closing = nn.LayerNorm(width)  # <- also
        self.vocab = nn.Linear(width, symbols)

    def forward(self, ids):
        h = self.lookup(ids)
        h = h + self.mlp(self.opening(h))
        return self.vocab(self.opening(h))  # <- cause


lm = TinyLM()
text = torch.randint(17, (21,))
loss = F.cross_entropy(lm(text[:-1]), text[1:])
loss.backward()

# fix: ('Use it', 'vocab(self.opening', 'vocab(self.closing')
