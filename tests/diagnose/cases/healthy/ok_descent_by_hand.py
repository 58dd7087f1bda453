"""Hand-written descent with logging, then an evaluation."""
# expect: healthy
import torch

torch.manual_seed(0)
x, y = torch.randn(20, 3), torch.randn(20)
w, b = torch.randn(3, requires_grad=True), torch.zeros((), requires_grad=True)
for step in range(5):
    loss = (x @ w + b - y).square().mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
    b.data -= 0.1 * b.grad.data
    w.grad, b.grad = None, None
    print(step, loss.item(), w.tolist())
final = (x @ w + b - y).abs().mean()
