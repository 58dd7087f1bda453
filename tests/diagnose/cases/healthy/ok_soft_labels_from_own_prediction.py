"""Both views predict each other's detached projection."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

encode, predict = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8)), nn.Linear(8, 8)
x = torch.randn(12, 6)
z1, z2 = encode(x + 0.1 * torch.randn(12, 6)), encode(x + 0.1 * torch.randn(12, 6))
agree = F.cosine_similarity(predict(z1), z2.detach()) + F.cosine_similarity(predict(z2), z1.detach())
(-agree.mean() / 2).backward()
