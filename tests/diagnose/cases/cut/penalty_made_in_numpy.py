"""A smoothness term computed in numpy changes the loss and not the result."""
# expect: cut
import numpy as np
import torch

torch.manual_seed(0)
image = torch.randn(6, 6, requires_grad=True)
fit = (image - 1).square().mean()
rough = np.abs(np.diff(image.detach().numpy())).mean()  # <- cause
loss = fit + 0.1 * torch.tensor(rough)
loss.backward()
