"""Of two tensors created with requires_grad=True, only one has a grad after backward."""
# expect: non-leaf
import torch
torch.manual_seed(0)

kernel = torch.randn(6, 2, requires_grad=True) * 0.01  # <- cause
shift = torch.zeros(2, requires_grad=True)
x, y = torch.randn(11, 6), torch.randn(11, 2)
loss = (x @ kernel + shift - y).square().mean()
loss.backward()
print(kernel.grad)

# fix: ('.detach().requires_grad_()', '0.01\n', '0.01\nkernel = kernel.detach().requires_grad_()\n')
