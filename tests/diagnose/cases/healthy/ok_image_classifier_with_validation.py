"""Two epochs with a scheduler, clipping and a validation pass."""
# expect: healthy
import torch
import torch.nn as nn
import torch.nn.functional as F

torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 1, 12, 12), torch.randint(0, 4, (32,)))
loader = torch.utils.data.DataLoader(data, batch_size=8, shuffle=True)
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 4, 3), nn.Conv2d(4, 8, 3)
        self.norm, self.drop, self.fc = nn.BatchNorm2d(8), nn.Dropout(0.25), nn.Linear(128, 4)
    def forward(self, x):
        x = F.max_pool2d(F.relu(self.norm(self.conv2(F.relu(self.conv1(x))))), 2)
        return F.log_softmax(self.fc(self.drop(torch.flatten(x, 1))), dim=1)
model = Net()
opt = torch.optim.Adadelta(model.parameters())
schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
for _ in range(2):
    model.train()
    running = 0.0
    for x, y in loader:
        opt.zero_grad()
        loss = F.nll_loss(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        opt.step()
        running += loss.item() * x.size(0)
    model.eval()
    with torch.no_grad():
        correct = sum(model(x).argmax(1).eq(y).sum().item() for x, y in loader)
    schedule.step(running / len(data))
