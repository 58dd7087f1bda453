"""Interpolated weights are loaded into a model, and the mixing weight gets no gradient."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

first, second, merged = nn.Linear(4, 2), nn.Linear(4, 2), nn.Linear(4, 2)
first.requires_grad_(False), second.requires_grad_(False)
mix = torch.tensor(0.4, requires_grad=True)
blend = {k: torch.lerp(v, second.state_dict()[k], mix) for k, v in first.state_dict().items()}
merged.load_state_dict(blend)  # <- cause
loss = merged(torch.randn(6, 4)).square().mean()
loss.backward()
