"""The simulated state stays bounded, but the gradient through a long rollout is astronomically large."""
# expect: exploding
import torch
torch.manual_seed(0)

HORIZON = 70  # <- cause


def advance(angle, spin, kick):
    spin = 0.9 * spin + kick * torch.sin(angle)  # <- also
    return angle + spin, spin


def rollout(kick):
    angle, spin = torch.linspace(0.3, 2.5, 5), torch.zeros(5)
    for _ in range(HORIZON):  # <- also
        angle, spin = advance(angle, spin, kick)
    return angle


kick = torch.tensor(5.0, requires_grad=True)
loss = (1 - rollout(kick).cos()).mean()
loss.backward()

# fix: ('Shorten the chain', '= 70', '= 5')
