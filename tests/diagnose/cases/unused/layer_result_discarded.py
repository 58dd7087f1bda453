"""A projection is computed, but the line after it reads the old variable."""
# expect: unused
import torch
import torch.nn as nn
torch.manual_seed(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attend = nn.Linear(6, 6)
        self.project = nn.Linear(6, 6)

    def forward(self, x):
        mixed = self.attend(x).tanh()
        projected = self.project(mixed)  # <- also
        return x + mixed  # <- cause


block = Block()
loss = block(torch.randn(4, 6)).square().mean()
loss.backward()
