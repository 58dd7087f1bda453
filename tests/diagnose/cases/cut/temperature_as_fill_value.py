"""A learned temperature is spread over a batch and gets no gradient."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)

temperature = nn.Parameter(torch.tensor(1.7))
scorer = nn.Linear(5, 4)
logits = scorer(torch.randn(7, 5))
spread = torch.full((7, 1), temperature.item())  # <- cause
loss = F.cross_entropy(logits / spread, torch.randint(4, (7,)))
shown = f"{loss.item():.3f} at {temperature.item():.2f}"
loss.backward()
