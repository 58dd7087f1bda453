"""Weights decoded from a latent vector are loaded into a model, and the latent never learns."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)

latent = torch.randn(4, requires_grad=True)
basis = torch.randn(4, 8)
model = nn.Linear(3, 2)
nn.utils.vector_to_parameters(latent @ basis, model.parameters())  # <- cause
loss = model(torch.randn(5, 3)).square().mean()
loss.backward()
