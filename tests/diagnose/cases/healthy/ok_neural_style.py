"""The image is optimised, and nobody froze the network."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
cnn = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 4, 3)).eval()
def gram(x):
    flat = x.flatten(2)[0]
    return flat @ flat.t() / flat.numel()
content, style = torch.rand(1, 3, 10, 10), torch.rand(1, 3, 10, 10)
content_target, style_target = cnn(content).detach(), gram(cnn(style)).detach()
image = content.clone().requires_grad_(True)
opt = torch.optim.LBFGS([image], max_iter=4)
def closure():
    with torch.no_grad():
        image.clamp_(0, 1)
    opt.zero_grad()
    features = cnn(image)
    loss = F.mse_loss(features, content_target) + 1e6 * F.mse_loss(gram(features), style_target)
    loss.backward()
    return loss
opt.step(closure)
