"""A horizon of zero makes the slice [:-0] empty."""
# expect: zero-gradient
import torch
import torch.nn as nn
torch.manual_seed(0)

net, horizon = nn.Linear(2, 2), 0
series = torch.randn(10, 2)
guess = net(series)[:-horizon]  # <- cause
loss = (guess - series[: len(guess)]).square().sum()  # <- also
loss.backward()

# reason: `guess` has no elements
