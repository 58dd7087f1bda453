"""The critic's backward works and the generator's backward right after it raises."""
# expect: freed-graph
import torch
import torch.nn as nn
torch.manual_seed(0)

artist = nn.Sequential(nn.Linear(2, 9), nn.Tanh(), nn.Linear(9, 4))
critic = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 1))


def critic_loss(originals, drawn):
    high = critic(originals)
    low = critic(drawn)  # <- cause
    return (high - 1).square().mean() + low.square().mean()


drawn = artist(torch.randn(10, 2))
critic_loss(torch.randn(10, 4), drawn).backward()  # <- also
artist.zero_grad()
loss = (critic(drawn) - 1).square().mean()
loss.backward()

# fix: ('.detach()', '= critic(drawn)', '= critic(drawn.detach())')
