"""A solver runs under no_grad, and one last step carries the gradient."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

layer, head = nn.Linear(8, 4), nn.Linear(4, 1)
x, z = torch.randn(6, 4), torch.zeros(6, 4)
with torch.no_grad():
    for _ in range(30):
        new = layer(torch.cat([x, z], 1)).tanh()
        if (new - z).norm().item() < 1e-4:
            break
        z = new
z = layer(torch.cat([x, z], 1)).tanh()
head(z).square().mean().backward()
