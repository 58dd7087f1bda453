"""The second term stands alone on its line."""
# expect: unused
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
main, auxiliary = nn.Linear(4, 1), nn.Linear(4, 1)
x, y = torch.randn(6, 4), torch.randn(6, 1)
loss = F.mse_loss(main(x), y)
+0.3 * F.mse_loss(auxiliary(x), y)  # <- cause
loss.backward()
