"""An image of integers is to be differentiated."""
# expect: grad-disabled
import torch
import torch.nn as nn

torch.manual_seed(0)
image = torch.randint(255, (4, 4))
image.requires_grad_()  # <- cause
nn.Linear(4, 1)(image.float()).sum().backward()

# fix: ('.float()', '(4, 4))', '(4, 4)).float()')
