"""While its bias is zero, a norm's scale passes the rectifier and the next norm undoes it."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
net = nn.Sequential(
    nn.Conv2d(3, 4, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(),
    nn.Conv2d(4, 4, 3, groups=4, bias=False), nn.BatchNorm2d(4, eps=1e-9), nn.Conv2d(4, 4, 1),
    nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4))
F.mse_loss(net(torch.randn(4, 3, 8, 8)), torch.randn(4, 4, 6, 6)).backward()
