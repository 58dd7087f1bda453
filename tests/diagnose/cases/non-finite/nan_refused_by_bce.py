"""binary_cross_entropy refuses a NaN."""
# expect: non-finite
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Linear(3, 1)
x = torch.randn(6, 3)
x[:, 1] = 2.0
scaled = (x - x.mean(0)) / x.std(0)  # <- cause
F.binary_cross_entropy(net(scaled).sigmoid(), torch.ones(6, 1)).backward()

# reason: the code stops on it
