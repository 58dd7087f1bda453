"""A focal loss with an exponent below one gives NaN gradients once a prediction is very confident."""
# expect: non-finite
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Focal(nn.Module):
    def __init__(self, exponent):
        super().__init__()
        self.exponent = exponent

    def forward(self, logits, truth):
        plain = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
        agree = torch.sigmoid(logits * (2 * truth - 1))
        focus = (1 - agree) ** self.exponent  # <- cause
        self.easy_share = (agree > 0.9).float().mean().item()
        return (focus * plain).mean()


logits = torch.tensor([0.4, -1.3, 24.0, 2.2, -0.7], requires_grad=True)
truth = torch.tensor([1.0, 0.0, 1.0, 0.0, 1.0])
loss = Focal(exponent=0.75)(logits, truth)
loss.backward()

# fix: ('clamp_min', '(1 - agree)', '(1 - agree).clamp_min(1e-12)')
