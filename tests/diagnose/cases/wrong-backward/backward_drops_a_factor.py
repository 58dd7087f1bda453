"""The gradient from a custom function is six times smaller than that of the built-in equivalent."""
# expect: wrong-backward
import torch
torch.manual_seed(0)


class Wave(torch.autograd.Function):
    @staticmethod
    def forward(ctx, t, pitch):
        ctx.save_for_backward(t)
        ctx.pitch = pitch
        return torch.sin(pitch * t)

    @staticmethod
    def backward(ctx, upstream):
        (t,) = ctx.saved_tensors
        return upstream * torch.cos(ctx.pitch * t), None  # <- cause


phase = torch.rand(9, requires_grad=True)
loss = (Wave.apply(phase, 6.0) - 0.3).square().sum()
loss.backward()

# fix: ('derivative of', 'return upstream', 'return ctx.pitch * upstream')
