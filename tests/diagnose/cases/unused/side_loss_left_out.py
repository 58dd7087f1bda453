"""The auxiliary loss is computed and logged, but its head never gets a gradient."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

trunk, main, side = nn.Linear(6, 10), nn.Linear(10, 3), nn.Linear(10, 1)
x = torch.randn(12, 6)
h = torch.tanh(trunk(x))
main_loss = F.cross_entropy(main(h), torch.randint(3, (12,)))
side_loss = F.mse_loss(side(h), x[:, :1])  # <- also
log = {"main": main_loss.item(), "side": side_loss.item()}
loss = main_loss  # <- cause
loss.backward()

# fix: ('Use that result', '= main_loss\n', '= main_loss + side_loss\n')
