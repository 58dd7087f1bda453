"""The loss comes from a perturbed copy, and the model never changes."""
# expect: cut
import copy

import torch
import torch.nn as nn

torch.manual_seed(0)


def noisy_loss(model, x):
    noisy = copy.deepcopy(model)  # <- cause
    noisy.weight.data += 0.01 * torch.randn(1, 3)
    return noisy(x).square().mean()


model = nn.Linear(3, 1)
noisy_loss(model, torch.randn(5, 3)).backward()
