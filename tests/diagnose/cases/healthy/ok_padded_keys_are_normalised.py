"""Rows of padding get a huge gradient from `normalize`, which their zeros cancel."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
project = nn.Linear(8, 512, bias=False)
rows = F.pad(torch.randn(2500, 8), (0, 0, 0, 2500))
(F.normalize(project(rows), dim=1) * torch.randn(5000, 512)).mean().backward()
