"""A meta-learner meant to be second order silently gets the first-order gradient."""
# expect: cut
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)


class MetaLearner(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh())
        self.head = nn.Linear(8, 1)

    def predict(self, x, fast):
        return F.linear(self.features(x), *fast)

    def adapt(self, xs, ys, rate=0.1):
        fast = [self.head.weight, self.head.bias]
        for x, y in zip(xs.split(4), ys.split(4)):
            loss = F.mse_loss(self.predict(x, fast), y)
            grads = torch.autograd.grad(loss, fast)  # <- cause
            fast = [w - rate * g for w, g in zip(fast, grads)]  # <- also
        return fast


def task():
    x = 4 * torch.rand(24, 1) - 2
    y = (1 + torch.rand(())) * torch.sin(x + 3 * torch.rand(()))
    return x[:12], y[:12], x[12:], y[12:]


learner = MetaLearner()
opt = torch.optim.Adam(learner.parameters(), lr=1e-2)
for step in range(4):
    xs, ys, xq, yq = task()
    meta_loss = F.mse_loss(learner.predict(xq, learner.adapt(xs, ys)), yq)
    opt.zero_grad()
    meta_loss.backward()
    opt.step()
    print(step, meta_loss.item())

# reason: first-order
# fix: ('create_graph=True', 'grad(loss, fast)', 'grad(loss, fast, create_graph=True)')
