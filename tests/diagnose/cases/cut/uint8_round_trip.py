"""Backward through a frozen reward model fails although the decoder in front of it is trainable."""
# expect: cut
import torch
import torch.nn as nn
torch.manual_seed(0)


class Reward(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64, 1))
        self.requires_grad_(False)

    def to_model_range(self, image):
        scaled = image.clamp(0, 1) * 255
        levels = scaled.to(torch.uint8)  # <- cause
        return levels.float() / 127.5 - 1

    def forward(self, image):
        return self.net(self.to_model_range(image))


decoder = nn.ConvTranspose2d(2, 3, 2, stride=2)
reward = Reward().eval()
image = decoder(torch.randn(4, 2, 3, 3)).sigmoid()
brightness = image.mean().item()
loss = -reward(image.float()).mean()
loss.backward()

# fix: ('x + (x.round() - x).detach()', 'scaled.to(torch.uint8)', 'scaled + (scaled.round() - scaled).detach()')
