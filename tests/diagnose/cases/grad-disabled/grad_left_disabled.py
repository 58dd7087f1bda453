"""An evaluation helper switches gradients off and never back on."""
# expect: grad-disabled
import torch
import torch.nn as nn
torch.manual_seed(0)


def evaluate(model, x):
    torch.set_grad_enabled(False)  # <- cause
    return model(x).abs().mean().item()


net = nn.Linear(4, 2)
before = evaluate(net, torch.randn(3, 4))
loss = net(torch.randn(6, 4)).square().mean()
try:
    loss.backward()
finally:
    torch.set_grad_enabled(True)
