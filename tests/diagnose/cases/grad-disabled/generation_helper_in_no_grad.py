"""A prompt is tuned through a rollout helper that was written for inference."""
# expect: grad-disabled
import torch
import torch.nn as nn
torch.manual_seed(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 3)

    def rollout(self, state, steps):
        with torch.set_grad_enabled(self.training):  # <- cause
            for _ in range(steps):
                state = self.cell(state, state)
        return state


policy = Policy().eval().requires_grad_(False)  # <- also
prompt = torch.randn(2, 3, requires_grad=True)
loss = policy.rollout(prompt, 4).square().sum()
loss.backward()
