"""The loop stops when the printed loss is NaN, which it finds with numpy."""
# expect: non-finite
import torch
from torch import nn

torch.manual_seed(0)
import numpy as np
scale = nn.Parameter(torch.tensor(0.3))
opt = torch.optim.SGD([scale], lr=0.05)
for step in range(10):
    loss = scale.log() + 1e-4 / scale  # <- cause
    if np.isnan(loss.detach().numpy()):
        raise SystemExit(0)
    opt.zero_grad()
    loss.backward()
    opt.step()
