"""Adding zero times the input gives the output a grad_fn, and the input a gradient of zeros."""
# expect: cut
import torch

torch.manual_seed(0)
images = (255 * torch.rand(1, 3, 4, 4)).requires_grad_()
peaks = images.long().amax((-2, -1)).float()  # <- cause
peaks = peaks + 0 * images.sum()
loss = peaks.sum()
loss.backward()

# reason: only the zeros of a `0 *`
