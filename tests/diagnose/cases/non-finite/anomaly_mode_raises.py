"""Anomaly mode stops at a norm's backward."""
# expect: non-finite
import torch

torch.manual_seed(0)
w = torch.zeros(3, requires_grad=True)
with torch.autograd.set_detect_anomaly(True):
    size = w.square().sum().sqrt()  # <- cause
    size.backward()
