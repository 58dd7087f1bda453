"""The main job beyond JupyterLab with the extension."""

import json

from playwright.sync_api import expect

from tests.browser.lab import Notebook, Server
from tests.browser.main_job import do_main_job, node


def test_notebook_7(browser, server):
    notebook = Notebook(browser, server, app="notebook")
    do_main_job(notebook)
    cell = notebook.add("x.tanh()")
    cell.get_by_title("Trace with Autograd Lens").first.click()
    expect(node(cell, "TanhBackward0")).to_be_visible()
    notebook.screenshot("notebook-7")
    notebook.check()
    notebook.close()


def test_jupyterlab_without_the_extension(browser, tmp_path):
    config = tmp_path / "config" / "labconfig" / "page_config.json"
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"disabledExtensions": {"autograd-lens": True}}))
    with Server(tmp_path) as server:
        notebook = Notebook(browser, server)
        assert not notebook.page.evaluate("jupyterapp.commands.hasCommand('autograd-lens:trace')")
        do_main_job(notebook)
        notebook.check()
        notebook.close()
