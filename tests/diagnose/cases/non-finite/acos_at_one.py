"""The angle between equal vectors has an infinite slope."""
# expect: non-finite
import torch
import torch.nn.functional as F

torch.manual_seed(0)
v = torch.tensor([[1.0, 0.0], [0.6, 0.8]], requires_grad=True)
cosine = F.cosine_similarity(v, torch.tensor([[1.0, 0.0]]))
cosine.acos().mean().backward()  # <- cause

# fix: ('clamp(-1 + 1e-6, 1 - 1e-6)', '.acos()', '.clamp(-1 + 1e-6, 1 - 1e-6).acos()')
