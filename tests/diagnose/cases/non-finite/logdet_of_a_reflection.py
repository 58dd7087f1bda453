"""A flow's mixing matrix starts with a negative determinant."""
# expect: non-finite
import torch
from torch import nn

torch.manual_seed(0)
mix = nn.Parameter(torch.tensor([[0.0, 1.0], [1.0, 0.0]]))
z = torch.randn(4, 2) @ mix
volume = torch.logdet(mix)  # <- cause
(z.square().sum(1).mean() / 2 - volume).backward()

# fix: ('slogdet', 'logdet(mix)', 'linalg.slogdet(mix).logabsdet')
