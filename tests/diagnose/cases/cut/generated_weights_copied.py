"""A hypernetwork's output is loaded into a layer."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
hyper, main = nn.Linear(2, 12), nn.Linear(4, 3, bias=False)
weight = hyper(torch.randn(2)).view(3, 4)
main.load_state_dict({"weight": weight})  # <- cause
main(torch.randn(5, 4)).square().mean().backward()

# fix: ('functional_call', 'main.load_state_dict({"weight": weight})\nmain(', 'main.requires_grad_(False)\ntorch.func.functional_call(main, {"weight": weight}, ')
