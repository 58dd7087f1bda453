"""The length of the arm is fitted, but its angle stays at the starting value with grad None."""
# expect: cut
import math
import torch
import torch.nn as nn
import torch.nn.functional as F
torch.manual_seed(0)


class Arm(nn.Module):
    def __init__(self):
        super().__init__()
        self.angle = nn.Parameter(torch.tensor(0.8))
        self.length = nn.Parameter(torch.tensor(1.5))

    def describe(self):
        return f"{math.degrees(self.angle.item()):.0f} deg, {self.length.item():.2f} m"

    def forward(self, fraction):
        dx, dy = math.cos(self.angle), math.sin(self.angle)  # <- cause
        reach = self.length * fraction
        return torch.stack([reach * dx, reach * dy], dim=1)


arm = Arm()
fraction = torch.linspace(0.1, 1, 8)
seen = torch.stack([0.4 * fraction, 1.9 * fraction], dim=1)
caption = arm.describe()
loss = F.mse_loss(arm(fraction), seen)
loss.backward()

# fix: ("torch's functions", 'math.cos(', 'torch.cos(')
