"""The second backward of an adversarial step complains about an in-place change that is nowhere in the code."""
# expect: in-place
import torch
import torch.nn as nn
import torch.nn.functional as F
import torch._dynamo  # torch would otherwise load this on first use, which takes seconds
torch.manual_seed(0)

maker = nn.Sequential(nn.Linear(4, 10), nn.ReLU(), nn.Linear(10, 6))
checker = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 1))
checker_opt = torch.optim.SGD(checker.parameters(), lr=0.05)

genuine = torch.randn(12, 6)
on_made = checker(maker(torch.randn(12, 4)))
on_genuine = checker(genuine)
checker_loss = F.softplus(on_made).mean() + F.softplus(-on_genuine).mean()
maker_loss = F.softplus(-on_made).mean()

checker_opt.zero_grad()
checker_loss.backward(retain_graph=True)
checker_opt.step()  # <- cause
maker.zero_grad()
maker_loss.backward()

# fix: ('before the step', 'checker_opt.step()\nmaker.zero_grad()\nmaker_loss.backward()', 'maker_loss.backward()\nchecker_opt.step()')
