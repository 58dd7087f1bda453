"""An image climbs an early activation of a model in eval mode."""
# expect: healthy
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 2, 3)).eval()
seen = []
net[1].register_forward_hook(lambda module, inputs, output: seen.append(output))
image = torch.rand(1, 1, 8, 8, requires_grad=True)
net(image)
seen[0].norm().backward()
