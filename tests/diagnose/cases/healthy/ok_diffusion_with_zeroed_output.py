"""The last convolution starts at zero, and conditioning is a prediction under no_grad."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

net = nn.Sequential(nn.Conv1d(2, 6, 3, padding=1), nn.GroupNorm(2, 6), nn.SiLU(), nn.Conv1d(6, 1, 1))
nn.init.zeros_(net[-1].weight), nn.init.zeros_(net[-1].bias)
clean, noise = torch.randn(2, 4, 1, 10)
noisy = 0.8 * clean + 0.6 * noise
with torch.no_grad():
    guess = net(torch.cat([noisy, torch.zeros_like(noisy)], 1))
F.mse_loss(net(torch.cat([noisy, guess], 1)), noise).backward()
