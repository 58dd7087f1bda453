"""What every front end and every kind of install must be able to do."""

import re

import pytest
from playwright.sync_api import expect

SET_UP = "%load_ext autograd_lens\nimport torch, torch.nn.functional as F, autograd_lens as al"

UPSAMPLING_CODE = """\
x = torch.linspace(-1, 2, 6).reshape(1, 1, 2, 3).requires_grad_()
loss = F.interpolate(x, scale_factor=2, mode="bicubic").square().sum()"""
UPSAMPLING = f"%%autograd_lens -o t\n{UPSAMPLING_CODE}"

NAN_GRADIENT = """\
w = torch.tensor([0.0, 4.0], requires_grad=True)
root = w.sqrt()
(root * 0).sum().backward()"""


def node(lens, name):
    return lens.get_by_role("button", name=re.compile(f"^{re.escape(name)}")).first


def call_upsampling(notebook, lens):
    """Clicks the node, calls it, and compares the numbers on screen with autograd's."""
    node(lens, "UpsampleBicubic2DBackward0").click()
    lens.get_by_role("button", name="Call", exact=True).click()
    cells = lens.get_by_role("region", name="Call result").locator("td[data-kind]")
    expect(cells).to_have_count(6)
    check_gradient(notebook, cells.all_inner_texts())


def check_gradient(notebook, texts):
    """With no notebook to ask, this process works out the right numbers."""
    shown = [float(text.replace("−", "-")) for text in texts]
    gradient = "torch.autograd.grad(loss, x, retain_graph=True)[0].flatten().tolist()"
    expected = notebook.evaluate(gradient) if notebook else _evaluate_here(gradient)
    assert shown == pytest.approx(expected, rel=1e-3)


def _evaluate_here(expression):
    variables = {}
    exec(f"import torch, torch.nn.functional as F\n{UPSAMPLING_CODE}", variables)
    return eval(expression, variables)


def open_kernel_tab(lens):
    """The tab holds a second widget, whose plots need plotly's own style sheet."""
    lens.get_by_role("tab", name="Kernel").click()
    expect(lens.locator(".al-explorer")).to_have_attribute("aria-busy", "false")
    expect(lens.locator(".al-explorer .main-svg").first).to_have_css("position", "absolute")


def do_main_job(notebook):
    notebook.run(SET_UP)
    lens = notebook.run(UPSAMPLING)
    call_upsampling(notebook, lens)
    return lens
