"""Parameters are stacked and run through vmap."""
# expect: healthy
import torch
import torch.nn as nn
torch.manual_seed(0)

models = [nn.Linear(3, 2) for _ in range(3)]
parameters, _ = torch.func.stack_module_state(models)
x = torch.randn(5, 3)
out = torch.vmap(lambda p: torch.func.functional_call(models[0], p, (x,)))(parameters)
out.square().mean().backward()
