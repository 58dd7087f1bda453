"""The image tower was unfrozen for fine-tuning, yet its parameters still get no gradient."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.patch = nn.Conv2d(3, 8, 4, stride=4)

    @torch.no_grad()  # <- cause
    def forward(self, pictures):
        return self.patch(pictures).flatten(2).mT


class Captioner(nn.Module):
    def __init__(self):
        super().__init__()
        self.tower = Tower().requires_grad_(False)
        self.words = nn.Linear(8, 15)

    def forward(self, pictures):
        return self.words(self.tower(pictures).mean(1))


@torch.no_grad()
def accuracy(logits, tokens):
    return (logits.argmax(1) == tokens).float().mean()


model = Captioner()
model.tower.requires_grad_(True)
tokens = torch.randint(15, (4,))
logits = model(torch.randn(4, 3, 8, 8))
score = accuracy(logits, tokens)
loss = F.cross_entropy(logits, tokens)
loss.backward()

# fix: ('outside `no_grad`', '    @torch.no_grad()\n', '')
# fix: ('requires_grad_(False)', '_(True)', '_(False)')
