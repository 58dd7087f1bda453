"""An angular loss is finite, but its gradient is not once a prediction is exact."""
# expect: non-finite
import torch
torch.manual_seed(0)

direction = torch.tensor([[1.0, 0.0], [0.6, 0.8]], requires_grad=True)
wanted = torch.tensor([[1.0, 0.0], [0.0, 1.0]])
cosine = (direction * wanted).sum(1).clamp(-1, 1)  # <- also
loss = cosine.acos().mean()  # <- cause
loss.backward()
