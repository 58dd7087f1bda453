"""An evaluation switches gradients off and never back on."""
# expect: grad-disabled
import torch
import torch.nn as nn

torch.manual_seed(0)
net = nn.Linear(3, 1)

def evaluate():
    torch.set_grad_enabled(False)  # <- cause
    return net(torch.randn(4, 3)).mean().item()

try:
    evaluate()
    net(torch.randn(4, 3)).square().mean().backward()
finally:
    torch.set_grad_enabled(True)
