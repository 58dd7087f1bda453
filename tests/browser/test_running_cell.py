"""The lens beside a running cell, when JupyterLab sends widget messages to another thread."""

from tests.browser.lens import IMPORTS, trace

SETUP = """
import threading, time
from torch.utils.checkpoint import checkpoint
from autograd_lens.jupyter import base

class Slow(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        time.sleep(0.3)
        return y

layer = Slow(2, 2)
nn.init.zeros_(layer.bias)

arrivals, between_cells = [], base.between_cells
base.between_cells = lambda work: (arrivals.append(threading.get_ident()), between_cells(work))
"""

CHECKPOINT = """
x = torch.ones(1, 2, requires_grad=True)
checkpoint(layer, x, use_reentrant=True).sum().backward()
"""

# It goes on for a second after the click has reached the kernel.
TRAINING = """
arrivals.clear()
print("training", flush=True)
updates, left, deadline = 0, 200, time.monotonic() + 60
while left and time.monotonic() < deadline:
    with torch.no_grad():
        layer.bias += 1
    updates += 1
    left -= bool(arrivals)
    time.sleep(0.005)
"""


def test_call_during_a_running_cell_loses_no_update(lab):
    lab.run(IMPORTS + SETUP)
    lab.page.evaluate("panel.sessionContext.session.kernel.commsOverSubshells = 'perCommTarget'")
    lens = trace(lab, CHECKPOINT)
    lens.select("CheckpointFunctionBackward")
    lab.run(TRAINING, wait=False).get_by_text("training").wait_for()
    lens.call()

    assert lab.evaluate("left == 0 and arrivals[0] != threading.get_ident()")
    assert lab.evaluate("layer.bias.tolist()") == [lab.evaluate("updates")] * 2
    assert lab.evaluate("torch.allclose(t.last_result[0], x.grad)")
