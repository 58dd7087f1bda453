"""A Jacobian that works in validation raises in the test loop, although enable_grad is on."""
# expect: grad-disabled
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.motion = nn.Sequential(nn.Linear(3, 12), nn.Tanh(), nn.Linear(12, 3))

    def linearise(self, state):
        with torch.enable_grad():
            point = state.clone().requires_grad_()
            moved = self.motion(point)  # <- also
            return torch.stack([torch.autograd.grad(moved, point, row, retain_graph=True)[0] for row in torch.eye(3)])

    def score(self, states):
        return sum(self.linearise(s).trace().item() for s in states) / len(states)


def validate(model, states):
    with torch.no_grad():
        return model.score(states)


def test(model, states):
    with torch.inference_mode():  # <- cause
        return model.score(states)


model = Tracker()
opt = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(3):
    states = torch.randn(16, 3)
    loss = F.mse_loss(model.motion(states), 0.9 * states)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(epoch, loss.item(), validate(model, torch.randn(2, 3)))
print("test", test(model, torch.randn(2, 3)))

# fix: ('`torch.no_grad()` in place of `inference_mode`', 'torch.inference_mode()', 'torch.no_grad()')
