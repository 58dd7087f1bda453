"""A lens in the page, reached by the roles and names that a user or a screen reader meets."""

import re

from playwright.sync_api import expect

IMPORTS = """
%load_ext autograd_lens
import torch
import torch.nn.functional as F
from torch import nn
import autograd_lens as al
"""

CNN = """
torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Conv2d(2, 1, 3))
image = torch.randn(1, 1, 6, 6)
loss = net(image).square().mean()
loss.backward()
"""


class LensView:
    def __init__(self, output):
        self.el = output.get_by_role("group", name="Autograd Lens").first
        self.graph = self.el.get_by_role("group", name="Backward graph")
        self.inspector = self.el.get_by_role("region", name="Inspector")
        self.title = self.inspector.get_by_role("heading")
        self.result = self.el.get_by_role("region", name="Call result")
        self.finding = self.el.get_by_role("region", name="Finding")
        self.selected = self.graph.locator("[aria-current]")
        expect(self.graph.get_by_role("button").first).to_be_attached()

    def node(self, name):
        return self.graph.get_by_role("button", name=re.compile(f"^{re.escape(name)}(,|$)"))

    def button(self, name):
        return self.el.get_by_role("button", name=name, exact=True)

    def tab(self, name):
        return self.el.get_by_role("tab", name=name, exact=True)

    def select(self, name, index=0):
        self.button("Fit the graph").click()
        self.node(name).nth(index).click()
        expect(self.title).to_have_text(name)
        self.settle()

    def search(self, text):
        field = self.el.get_by_role("combobox", name="Search")
        field.fill(text)
        field.press("Enter")

    def settle(self):
        expect(self.el.locator('[aria-busy="true"]')).to_have_count(0)

    def seed(self, label):
        self.inspector.get_by_label("Incoming gradient").select_option(label=label)

    def call(self):
        self.button("Call").click()
        self.settle()

    def numbers(self, within=None):
        """The cells of each grid of numbers, as printed."""
        grids = (within or self.result).locator(".al-grid").all()
        return [[float(text) for text in grid.locator("td").all_inner_texts()] for grid in grids]


def use_laptop_screen(lab):
    lab.page.set_viewport_size({"width": 1366, "height": 768})
    lab.page.evaluate("jupyterapp.shell.expandLeft()")


def cut_numbers(within):
    """The texts with a digit that reach past the side of something that clips them."""
    return within.evaluate(
        """(root) => {
            const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), cut = [];
            for (let text; (text = walker.nextNode()); ) {
                if (!/\\d/.test(text.data) || text.parentElement.closest(".al-source")) continue;
                const range = document.createRange();
                range.selectNode(text);
                const { left, right, width } = range.getBoundingClientRect();
                for (let el = text.parentNode; width && root.contains(el); el = el.parentNode) {
                    const edges = el.getBoundingClientRect();
                    const clips = getComputedStyle(el).overflowX !== "visible";
                    const beyond = right > edges.right + 1 || left < edges.left - 1;
                    if (clips && beyond) cut.push(text.data);
                }
            }
            return cut;
        }"""
    )


def trace(lab, code, options="-o t", **how):
    """Runs code under the cell magic, as the notebook's only cell."""
    lab.clear()
    return LensView(lab.run(f"%%autograd_lens {options}\n{code.strip()}", **how))
