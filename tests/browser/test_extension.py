"""What the JupyterLab extension adds to the widgets."""

import json
import re
import subprocess
import sys
from pathlib import Path

import ipykernel
import pytest
from playwright.sync_api import expect

from tests.browser.lab import REPOSITORY, Notebook
from tests.browser.main_job import NAN_GRADIENT, SET_UP, UPSAMPLING, call_upsampling, node

TRACE = "Trace with Autograd Lens"


@pytest.fixture(autouse=True)
def empty_notebook(lab):
    lab.clear()


def cursor_line(lab):
    return lab.page.evaluate(
        """() => {
            const { content } = jupyterapp.shell.currentWidget;
            const editor = content.editor ?? content.activeCell.editor;
            return editor.hasFocus() && editor.getLine(editor.getCursorPosition().line).trim();
        }"""
    )


def test_jupyterlab_lists_the_extension_as_ok():
    command = [sys.executable, "-m", "jupyterlab.labextensions", "list"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.search(r"autograd-lens v\S+ \S*enabled\S* \S*OK", listing)


def from_toolbar(lab, cell):
    cell.get_by_title(TRACE).first.click()


def from_palette(lab, cell):
    lab.command("apputils:activate-command-palette")
    lab.page.keyboard.type(TRACE)
    lab.page.locator(".lm-CommandPalette-item", has_text=TRACE).click()


def from_shortcut(lab, cell):
    lab.page.keyboard.press("ControlOrMeta+Shift+Enter")


@pytest.mark.parametrize("start", [from_toolbar, from_palette, from_shortcut])
def test_the_command_traces_one_cell_and_does_not_edit_it(lab, start):
    lab.run("import torch")
    code = "y = torch.ones(2, requires_grad=True).tanh()\nprint('ran')"
    cell = lab.add(code)
    cell.locator(".cm-content").click()
    start(lab, cell)
    expect(node(cell, "TanhBackward0")).to_be_visible()
    expect(cell.locator(".jp-OutputArea")).to_contain_text("ran")
    assert lab.save().cells[-1].source == code
    expect(lab.run("print(y.exp().grad_fn.name())")).to_have_text("ExpBackward0")


def test_on_a_busy_kernel_the_command_queues_once_and_in_its_turn(lab, server):
    lab.run("import os, time, torch\norder = []")
    lab.run("while not os.path.exists('go'): time.sleep(0.05)", wait=False)
    cell = lab.add("order.append('traced')\ny = torch.ones(2, requires_grad=True).tanh()")
    from_toolbar(lab, cell)
    expect(cell.locator(".jp-InputPrompt")).to_have_text("[*]:")
    from_toolbar(lab, cell)
    later = lab.run("order.append('later')\nprint(order)", wait=False)
    (server.root / "go").touch()
    expect(later).to_have_text("['traced', 'later']")
    expect(node(cell, "TanhBackward0")).to_be_attached()
    lab.run("import ipywidgets; ipywidgets.Widget.close_all()")
    expect(cell).to_contain_text("Trace the cell again with the lens button")


def test_a_kernel_without_the_package_is_told_how_to_install_it(lab, browser, server):
    folder = server.home / "data" / "kernels" / "bare"
    folder.mkdir(parents=True)
    # With -S, Python reads no .pth file, so it finds ipykernel but not the editable install.
    find = f"import sys; sys.path.append({str(Path(ipykernel.__file__).parents[1])!r})"
    launch = "from ipykernel.kernelapp import launch_new_instance as run; run()"
    argv = [sys.executable, "-I", "-S", "-c", f"{find}; {launch}", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": "Bare", "language": "python"}
    (folder / "kernel.json").write_text(json.dumps(spec))
    bare = Notebook(browser, server, kernel="bare")
    from_toolbar(bare, bare.add("ran = True"))
    dialog = bare.page.get_by_role("dialog")
    expect(dialog).to_contain_text("autograd_lens is not installed in this notebook's kernel")
    expect(dialog).to_contain_text("%pip install")
    bare.screenshot("extension-not-installed")
    assert bare.evaluate("'ran' in globals()") is False
    dialog.get_by_role("button").click()
    expect(bare.run("print('the next cell runs')")).to_have_text("the next cell runs")
    bare.check()
    bare.close()


@pytest.mark.parametrize("entry", ["Beside the notebook", "In its own tab"])
def test_a_lens_works_in_a_tab_until_its_cell_runs_again(lab, entry):
    lab.run(SET_UP)
    lens = lab.run(UPSAMPLING)
    lens.get_by_role("button", name="View options").click()
    lens.get_by_role("button", name=entry).click()
    tab = lab.page.locator(".al-tab")
    call_upsampling(lab, tab)
    assert lab.page.evaluate("panel.isVisible") == ("Beside" in entry)
    assert tab.locator(".al-lens").bounding_box()["height"] > 0.9 * tab.bounding_box()["height"]
    lab.screenshot(f"extension-{entry.split()[-1]}")
    lab.page.evaluate("jupyterapp.shell.activateById(panel.id)")
    lab.command("notebook:run-cell")
    expect(tab).to_have_count(0)


def test_a_finding_marks_its_line_until_the_line_is_edited(lab):
    lab.run(SET_UP)
    lens = lab.run(f"%%autograd_lens\n{NAN_GRADIENT}")
    mark = lab.page.locator(".al-mark")
    expect(mark).to_have_text("root = w.sqrt()")
    expect(node(lens, "SqrtBackward0")).to_be_visible()
    lab.screenshot("extension-mark")
    lens.get_by_role("region", name="Finding").get_by_role("button", name="line 3").first.click()
    expect(lab.page.locator(".cm-focused")).to_be_visible()
    assert cursor_line(lab) == "root = w.sqrt()"
    lab.page.keyboard.press("Enter")
    expect(mark).to_have_text("root = w.sqrt()")
    lab.page.keyboard.type("my_")
    expect(mark).to_have_count(0)


def test_a_location_leads_to_its_line_in_an_earlier_cell_after_it_has_moved(lab):
    definition = "def bad(w):\n    return w.sqrt()"
    lab.run(f"{SET_UP}\n{definition}")
    lens = lab.run("%%autograd_lens\nbad(torch.zeros(2, requires_grad=True)).sum().backward()")
    expect(lab.cell(1).locator(".al-mark")).to_have_text("return w.sqrt()")
    link = lens.get_by_role("region", name="Finding").get_by_role("button", name="line 4").first
    edit = "(source) => panel.content.widgets[1].model.sharedModel.setSource(source)"
    lab.page.evaluate(edit, definition)
    link.click()
    expect(lab.cell(1).locator(".cm-focused")).to_be_visible()
    assert cursor_line(lab) == "return w.sqrt()"
    lab.page.evaluate(edit, "pass")
    link.click()
    expect(lens).to_contain_text("is no longer there")


def test_a_location_in_a_file_opens_the_file(lab, server):
    (server.root / "layers.py").write_text("import torch\n\ndef bad(w):\n    return w.sqrt()\n")
    lab.run(f"{SET_UP}, layers")
    lens = lab.run("%autograd_lens layers.bad(torch.zeros(2, requires_grad=True)).sum().backward()")
    lens.get_by_role("region", name="Finding").get_by_role("button", name="layers.py").first.click()
    expect(lab.page.locator(".jp-FileEditor .cm-focused .al-mark")).to_have_text("return w.sqrt()")
    assert cursor_line(lab) == "return w.sqrt()"
    lab.command("application:close")


def test_a_location_leads_to_the_cell_that_ran_it_among_cells_with_the_same_line(lab):
    definition = "def bad(w):\n    return w.sqrt()"
    lab.run(f"{SET_UP}\n{definition}")
    lab.run(f"# the one in use\n{definition}")
    lens = lab.run("%autograd_lens bad(torch.zeros(2, requires_grad=True)).sum().backward()")
    lab.page.evaluate("panel.content.activeCellIndex = 2")
    lab.command("notebook:run-cell")
    lens.get_by_role("region", name="Finding").get_by_role("button", name="line 3").first.click()
    expect(lab.cell(2).locator(".cm-focused")).to_be_visible()


def test_files_behind_a_link_outside_the_folder_or_opened_later(lab, browser, server):
    source = "def bad(w):\n    return w.sqrt()\n"
    for name in ("linked", "outside"):
        (server.home / name).mkdir()
        (server.home / name / f"{name}.py").write_text(source)
    (server.root / "link").symlink_to(server.home / "linked")
    lab = Notebook(browser, server, "link/notebook.ipynb")
    lab.run(f"{SET_UP}, linked, sys\nsys.path.append('../outside')\nimport outside")
    call = "%autograd_lens {}.bad(torch.zeros(2, requires_grad=True)).sum().backward()"

    lens = lab.run(call.format("outside"))
    lens.get_by_role("region", name="Finding").get_by_role("button", name="outside").first.click()
    expect(lab.page.get_by_text("Jupyter's folder does not hold")).to_be_visible()
    expect(lens).not_to_contain_text("no longer there")

    lens = lab.run(call.format("linked"))
    expect(node(lens, "SqrtBackward0")).to_be_attached()
    lab.command("docmanager:open", path="link/linked.py")
    expect(lab.page.locator(".jp-FileEditor .al-mark")).to_have_text("return w.sqrt()")
    lab.command("application:close")
    lens.get_by_role("region", name="Finding").get_by_role("button", name="linked.py").first.click()
    expect(lab.page.locator(".jp-FileEditor .cm-focused")).to_be_visible()
    lab.check()
    lab.close()


def test_a_node_and_its_expression_light_each_other(lab):
    lab.run(f"{SET_UP}\nw = torch.ones(2, requires_grad=True)")
    lens = lab.run("%%autograd_lens\nloss = (len('🙂') * w.exp() + w.tanh() + w.exp()).sum()")
    editor = lab.page.locator(".jp-Cell").last.locator(".cm-content")
    node(lens, "TanhBackward0").hover()
    expect(editor.locator(".al-expression")).to_have_text("w.tanh()")
    lab.screenshot("extension-expression")
    editor.get_by_text("sum", exact=True).hover()
    expect(node(lens, "SumBackward0")).to_have_class(re.compile("al-lit"))
    editor.get_by_text("tanh", exact=True).hover()
    expect(node(lens, "TanhBackward0")).to_have_class(re.compile("al-lit"))
    expect(lens.locator(".al-lit")).to_have_count(1)


def test_the_launcher_opens_a_copy_of_the_lessons_and_keeps_the_readers_work(lab, server):
    def open_lessons(folder=""):
        lab.command("launcher:create", cwd=folder)
        lab.page.locator(".jp-LauncherCard", has_text="Autograd Lens Lessons").click()
        expect(lab.page.get_by_role("tab", name="01-tour.ipynb")).to_be_visible()
        lab.page.wait_for_function(
            "jupyterapp.shell.currentWidget.sessionContext?.session?.kernel?.status === 'idle'"
        )
        lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")

    open_lessons()
    copies = sorted((server.root / "autograd-lens-lessons").glob("*.ipynb"))
    originals = sorted((REPOSITORY / "notebooks").glob("*.ipynb"))
    assert [copy.read_text() for copy in copies] == [lesson.read_text() for lesson in originals]
    answered = copies[0].read_text().replace("torch", "mine")
    copies[0].write_text(answered)
    open_lessons("autograd-lens-lessons")
    assert copies[0].read_text() == answered
    assert not (copies[0].parent / "autograd-lens-lessons").exists()
