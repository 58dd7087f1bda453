"""Hand-written gradient descent works for one step and raises on the second."""
# expect: grad-disabled
import torch
torch.manual_seed(0)

x = torch.randn(25, 3)
y = x @ torch.tensor([1.0, -2.0, 0.5])
coef = torch.zeros(3, requires_grad=True)
(x @ coef - y).square().mean().backward()
with torch.no_grad():
    coef = coef - 0.05 * coef.grad  # <- cause
coef.grad = None
loss = (x @ coef - y).square().mean()
loss.backward()

# fix: ('coef -= ...', 'coef = coef - ', 'coef -= ')
