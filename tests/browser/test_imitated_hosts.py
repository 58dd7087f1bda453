"""VS Code and Colab, imitated. tests/hosts runs these again on Colab's versions of the kernel."""

import sys

import pytest
from playwright.sync_api import expect

from tests.browser.imitated_host import COLAB, VS_CODE, ImitatedHost, Kernel
from tests.browser.main_job import SET_UP, UPSAMPLING, call_upsampling, open_kernel_tab


@pytest.fixture(scope="module")
def python():
    return sys.executable


@pytest.fixture(scope="module")
def kernel(python, tmp_path_factory):
    kernel = Kernel(python, tmp_path_factory.mktemp("kernel"))
    try:
        kernel.run(SET_UP)
        yield kernel
    finally:
        kernel.stop()


@pytest.mark.parametrize("name", ["vs-code", "colab"])
def test_a_page_that_has_lost_its_models_still_does_the_main_job(browser, kernel, name):
    frame = VS_CODE if name == "vs-code" else COLAB
    host = ImitatedHost(browser, kernel, frame, lost_models_hang=name == "vs-code")
    kernel.run(UPSAMPLING)
    kernel.models.clear()
    lens = host.run(UPSAMPLING)
    call_upsampling(host, lens)
    assert "view.bundle" in host.requests
    expect(lens.locator(".al-root").first).to_have_attribute("data-theme", "dark")
    expect(lens).to_have_css("background-color", "rgba(0, 0, 0, 0)")
    host.screenshot(f"imitated-{name}")

    # Later outputs get a hidden widget that this page has seen, so a busy kernel delays none.
    host.requests.clear()
    lens = host.run(UPSAMPLING)
    call_upsampling(host, lens)
    assert "view.bundle" not in host.requests
    if name == "colab":
        open_kernel_tab(lens)
        lens.evaluate("() => document.documentElement.removeAttribute('theme')")
        expect(lens.locator(".al-root").first).to_have_attribute("data-theme", "light")
    host.check()
    host.close()


def test_colabs_cell_frees_its_trace_when_it_runs_again(kernel):
    kernel.run(UPSAMPLING, cell="one")
    kernel.run("from autograd_lens.api.state import state_of\nfirst = t", cell="other")
    assert kernel.evaluate("state_of(first).recording is not None")
    kernel.run(UPSAMPLING, cell="one")
    assert kernel.evaluate("[state_of(x).recording is None for x in (first, t)]") == [True, False]


@pytest.mark.parametrize(
    "cell",
    [
        "%%autograd_lens -o t\ny = x.exp()",
        "y = %autograd_lens x.exp() -o t",
        "al.kernel_explorer()",
    ],
)
def test_an_output_has_its_widget_and_its_stand_in(kernel, cell):
    kernel.run("x = torch.ones(2, requires_grad=True)")
    (output,) = kernel.run(cell, cell=cell)
    assert "<img" in output["text/html"] and any("widget-view" in kind for kind in output)
    if "-o t" in cell:
        assert kernel.evaluate("t.node(y).location.label").startswith("In [")
