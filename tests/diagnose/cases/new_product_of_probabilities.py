"""The likelihood of a long sequence is multiplied out, and every gradient is zero."""
# expect: zero-gradient
import torch
torch.manual_seed(0)

logits = torch.randn(400, 5, requires_grad=True)
chosen = logits.softmax(-1)[torch.arange(400), torch.randint(5, (400,))]
likelihood = chosen.prod()  # <- cause
loss = -likelihood
loss.backward()
