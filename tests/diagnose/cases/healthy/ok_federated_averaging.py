"""Clients train copies, and the server averages them."""
# expect: healthy
import copy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
server = nn.Linear(3, 1)
def local_update(model, x, y):
    opt = torch.optim.SGD(model.parameters(), lr=0.1)
    F.mse_loss(model(x), y).backward()
    opt.step()
    return model.state_dict()
states = [local_update(copy.deepcopy(server), torch.randn(6, 3), torch.randn(6, 1)) for _ in range(3)]
server.load_state_dict({key: torch.stack([s[key] for s in states]).mean(0) for key in states[0]})
