"""A style term read from forward hooks adds to the loss and changes nothing."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

net = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Tanh(), nn.Conv2d(3, 2, 3)).requires_grad_(False)
seen = {}


def remember(module, inputs, output):
    seen["maps"] = output.detach()  # <- cause


net[1].register_forward_hook(remember)
picture = torch.rand(1, 1, 8, 8, requires_grad=True)
content = net(picture).square().mean()
flat = seen["maps"].flatten(2)
style = (flat @ flat.mT / 36 - torch.eye(3)).square().mean()
loss = content + 10 * style
loss.backward()
