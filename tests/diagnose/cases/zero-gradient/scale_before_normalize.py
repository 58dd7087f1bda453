"""A learned temperature is applied before the features are normalised."""
# expect: zero-gradient
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

temperature = nn.Parameter(torch.tensor(2.0))
tower = nn.Linear(6, 4)
a, b = tower(torch.randn(2, 8, 6))
a = F.normalize(a * temperature, dim=1)  # <- cause
loss = F.cross_entropy(a @ F.normalize(b, dim=1).T, torch.arange(8))
loss.backward()

# reason: `normalize` undoes
# fix: ('after `normalize`', ' * temperature, dim=1)', ', dim=1) * temperature')
