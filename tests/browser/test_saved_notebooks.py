"""Outputs through reloads and restarts, and with no kernel at all."""

import json
import subprocess
import sys

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.lab import ANYWIDGET_GAVE_UP, Notebook, WatchedPage
from tests.browser.main_job import NAN_GRADIENT, SET_UP, UPSAMPLING, call_upsampling, node

CELLS = [
    SET_UP,
    f"%%autograd_lens\n{NAN_GRADIENT}",
    "al.kernel_explorer()",
    "al.grid_explorer()",
    "al.gradient_field(lambda x, y: x * y.round())",
]
LARGEST_OUTPUT = 200_000


def expect_pictures(page):
    pictures = page.locator(".al-stand-in img")
    expect(pictures).to_have_count(4)
    for picture in pictures.all():
        assert picture.evaluate("(img) => img.decode().then(() => img.naturalWidth)") > 100
    expect(page.locator(".al-stand-in").first).to_contain_text("Error at In [2], line 3")
    expect(page.get_by_text("model not found")).to_have_count(0)


@pytest.fixture(scope="module")
def saved(module_lab):
    module_lab.clear()
    for code in CELLS:
        module_lab.run(code)
    expect(module_lab.page.locator(".al-root")).to_have_count(4)
    return module_lab.save()


def test_each_output_is_small(saved):
    sizes = [len(json.dumps(cell.outputs)) for cell in saved.cells[2:]]
    assert min(sizes) > 1_000 and max(sizes) <= LARGEST_OUTPUT
    assert "widgets" not in saved.metadata


@pytest.mark.parametrize("trusted", [True, False])
def test_a_reopened_notebook_shows_pictures(saved, browser, server, trusted):
    name = f"reopened-{trusted}.ipynb"
    copy = nbformat.from_dict(saved)
    # Any change makes the notebook one that the server has not signed.
    copy.cells[0].source = "" if trusted else "# From somebody else"
    nbformat.write(copy, server.root / name)
    reopened = Notebook(browser, server, name)
    expect_pictures(reopened.page)
    expect(reopened.page.locator(".al-output-note")).to_have_count(4 if trusted else 0)
    reopened.screenshot(f"reopened-trusted-{trusted}")
    reopened.page.evaluate("panel.sessionContext.shutdown()")
    reopened.page.evaluate("panel.context.revert()")
    expect_pictures(reopened.page)
    reopened.check()
    reopened.close()


@pytest.mark.parametrize("execute", [False, True])
def test_nbconvert_exports_the_pictures(saved, browser, tmp_path, execute):
    path = tmp_path / "report.ipynb"
    nbformat.write(saved, path)
    convert = [sys.executable, "-m", "nbconvert", path]
    if execute:
        subprocess.run([*convert, "--execute", "--inplace"], check=True)
        assert path.stat().st_size < 4 * LARGEST_OUTPUT
    # The basic template is the one that loads no MathJax from the web.
    subprocess.run([*convert, "--to=html", "--template=basic"], check=True)
    report = WatchedPage(browser)
    report.page.goto(path.with_suffix(".html").as_uri())
    expect_pictures(report.page)
    report.check()
    report.close()


def test_twenty_lenses_are_independent_and_share_their_bundles(saved, lab):
    lab.clear()
    lab.page.evaluate(
        """() => {
            window.received = 0;
            panel.sessionContext.iopubMessage.connect((_, { content, buffers = [] }) => {
                received += JSON.stringify(content).length;
                for (const buffer of buffers) received += buffer.byteLength;
            });
        }"""
    )
    output = lab.run("""
traces = []
for n in range(20):
    with al.trace() as t:
        (torch.ones(1, requires_grad=True) * (100 + n)).sum().backward()
    traces.append(t)
    t.show()""")
    lenses = output.get_by_role("group", name="Autograd Lens")
    expect(node(lenses.nth(19), "MulBackward0")).to_be_attached()
    assert lab.page.evaluate("received") < 20 * 40_000
    for n in (17, 3):
        node(lenses.nth(n), "MulBackward0").click()
        lenses.nth(n).get_by_role("button", name="Call", exact=True).click()
        expect(lenses.nth(n).get_by_role("region", name="Call result")).to_contain_text(
            f"{100 + n}"
        )
    assert lab.evaluate("[n for n, t in enumerate(traces) if t.last_result]") == [3, 17]
    expect(lenses.nth(17).get_by_role("region", name="Call result")).to_contain_text("117")


def test_a_lens_answers_after_anywidget_has_given_up_on_a_busy_page(saved, lab):
    lab.clear()
    lab.page.evaluate(
        """() => {
            window.timeout = AbortSignal.timeout;
            AbortSignal.timeout = () => {
                const timer = new AbortController();
                queueMicrotask(() => timer.abort());
                return timer.signal;
            };
        }"""
    )
    try:
        call_upsampling(lab, lab.run(UPSAMPLING))
    finally:
        lab.page.evaluate("() => { AbortSignal.timeout = window.timeout; }")
    assert any(ANYWIDGET_GAVE_UP in problem for problem in lab.problems)


def test_a_closed_widget_leaves_its_picture(saved, lab):
    lab.clear()
    output = lab.run("widget = traces[0].show()")
    expect(node(output, "MulBackward0")).to_be_visible()
    lab.run("widget.close()")
    expect(output.locator(".al-stand-in img")).to_be_visible()


def test_a_lens_lives_through_a_reload_and_says_so_after_a_restart(saved, lab):
    lab.clear()
    lens = lab.run(UPSAMPLING)
    lab.reload()
    call_upsampling(lab, lens)
    lab.restart_kernel()
    expect(lens.get_by_role("status").first).to_contain_text("Run the cell again")
    lens.get_by_role("button", name="Call", exact=True).click()
    expect(lens.get_by_role("region", name="Call result")).to_contain_text("Run the cell again")
    lab.screenshot("after-restart")
    lab.run(SET_UP)
    call_upsampling(lab, lab.run(UPSAMPLING))
