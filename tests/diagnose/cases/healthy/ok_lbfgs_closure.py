"""An optimizer calls the closure several times."""
# expect: healthy
import torch

torch.manual_seed(0)
w = torch.zeros(3, requires_grad=True)
opt = torch.optim.LBFGS([w], max_iter=6)

def closure():
    opt.zero_grad()
    loss = (w - torch.arange(3)).square().sum()
    loss.backward()
    return loss

opt.step(closure)
