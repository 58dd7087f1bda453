"""A layer sets its parameters from the first batch."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
first, shift, log_scale = nn.Linear(3, 3), nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(3))
h = first(torch.randn(16, 3))
with torch.no_grad():
    shift.copy_(-h.mean(0))
    log_scale.copy_(-h.std(0).log())
z = (h + shift) * log_scale.exp()
((z - 1).abs().pow(3).mean() - log_scale.sum()).backward()
