"""A comparison cuts a tensor that is passed on as a subclass."""
# expect: cut
import torch
import torch.nn as nn

torch.manual_seed(0)
class Image(torch.Tensor):
    pass

scores = nn.Linear(4, 4)(torch.randn(3, 4)).as_subclass(Image)
mask = (scores > 0).as_subclass(torch.Tensor)  # <- cause
mask.float().mean().backward()
