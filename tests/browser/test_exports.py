"""The export menu, the offline page, and JupyterLab's viewer of saved traces."""

import json
import shutil

import pytest
from playwright.sync_api import expect

import autograd_lens as al
from tests.browser.lab import WatchedPage
from tests.browser.main_job import SET_UP, node
from tests.saving.samples import AWKWARD, VERSION_1

MODEL = f"""\
%%autograd_lens -o t
torch.manual_seed(0)
blocks = [torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh()) for _ in range(30)]
net, w = torch.nn.Sequential(*blocks), torch.tensor([0.0, 4.0, 1234.5], requires_grad=True)
root = w.sqrt()  # {AWKWARD}
net(root).sum().backward()"""


@pytest.fixture(scope="module")
def lens(module_lab):
    module_lab.run(SET_UP)
    return module_lab.run(MODEL)


def download(lab, lens, name, *, values=False):
    lens.get_by_role("button", name="Export").click()
    menu = lens.get_by_role("group", name="Export")
    menu.get_by_role("checkbox").set_checked(values)
    with lab.page.expect_download() as started:
        menu.get_by_role("button", name=name).click()
    path = lab.server.root / started.value.suggested_filename
    started.value.save_as(path)
    return path


def double_click(lab, name):
    lab.command("filebrowser:go-to-path", path="/")
    lab.command("filebrowser:refresh")
    lab.page.locator(".jp-DirListing-item").get_by_text(name, exact=True).dblclick()
    return lab.page.locator(".jp-MainAreaWidget:not(.lm-mod-hidden):not(.jp-NotebookPanel)")


def explore_without_a_kernel(page, view):
    expect(view.get_by_role("region", name="Finding")).to_contain_text(AWKWARD)
    expect(view.locator("footer")).to_contain_text("source lines")
    root = node(view, "SqrtBackward0")
    root.click()
    expect(view.get_by_label("Inspector")).to_contain_text("root = w.sqrt()")
    expect(view.get_by_role("button", name="Call", exact=True)).to_have_count(0)

    before = root.bounding_box()
    canvas = view.locator(".al-canvas").bounding_box()
    page.mouse.move(canvas["x"] + 20, canvas["y"] + 60)
    page.mouse.down()
    page.mouse.move(canvas["x"] + 80, canvas["y"] + 60, steps=3)
    page.mouse.up()
    assert root.bounding_box()["x"] == pytest.approx(before["x"] + 60, abs=8)
    view.get_by_role("button", name="Zoom in").click()
    page.wait_for_function(
        "([el, width]) => el.getBoundingClientRect().width > width * 1.1",
        arg=[root.element_handle(), before["width"]],
    )

    expect(node(view, "TanhBackward0")).to_have_count(0)
    view.get_by_label("Search nodes").fill("TanhBackward")
    view.get_by_role("option").first.click()
    expect(node(view, "TanhBackward0")).to_be_visible()
    expect(view.locator(".cluster").first).to_be_attached()


@pytest.mark.parametrize(
    ("name", "start"), [("SVG", b"<?xml"), ("PNG", b"\x89PNG"), ("DOT", b"digraph")]
)
def test_the_toolbar_exports_pictures(lab, lens, name, start):
    assert download(lab, lens, name).read_bytes().startswith(start)


@pytest.mark.parametrize("values", [False, True])
def test_the_html_file_works_offline(lab, lens, browser, values):
    path = download(lab, lens, "HTML", values=values)
    offline = WatchedPage(browser, offline=True, color_scheme="dark" if values else "light")
    offline.page.goto(path.as_uri())
    view = offline.page.locator("main")
    expect(node(view, "SqrtBackward0")).to_be_visible()
    inspector = view.get_by_label("Inspector")
    expect(inspector).to_contain_text("35.1" if values else "its values are not in this file")
    offline.screenshot(f"offline-values-{values}")
    explore_without_a_kernel(offline.page, view)
    offline.check()
    offline.close()


def test_a_double_click_opens_the_json_file(lab, lens):
    path = download(lab, lens, "JSON")
    assert al.load(path).findings[0].kind == "non-finite"
    viewer = double_click(lab, path.name)
    explore_without_a_kernel(lab.page, viewer)
    lab.screenshot("file-viewer")
    lab.command("application:close")


def test_the_viewer_opens_version_1(lab):
    shutil.copy(VERSION_1, lab.server.root)
    expect(node(double_click(lab, VERSION_1.name), "SqrtBackward0")).to_be_visible()
    lab.command("application:close")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("short", lambda text: text[: len(text) // 2], "is cut short or damaged"),
        ("newer", lambda text: text.replace('"version": 1', '"version": 99'), "Upgrade"),
        ("hollow", lambda text: json.dumps(json.loads(text) | {"viewer": {}}), "damaged"),
    ],
)
def test_the_viewer_explains_a_bad_file(lab, name, spoil, message):
    (lab.server.root / f"{name}.json").write_text(spoil(VERSION_1.read_text()))
    expect(double_click(lab, f"{name}.json").get_by_role("alert")).to_contain_text(message)
    lab.command("application:close")


def test_other_json_files_keep_their_viewer(lab):
    (lab.server.root / "config.json").write_text('{"learning_rate": 0.1}')
    expect(double_click(lab, "config.json").locator(".jp-RenderedJSON")).to_contain_text("0.1")
    lab.command("application:close")
    lab.command("docmanager:open", path="config.json", factory="Autograd Lens")
    expect(lab.page.locator(".al-tab").get_by_role("alert")).to_contain_text("is not a trace")
    lab.command("application:close")


def test_a_drawing_in_a_file_cannot_link_or_load_anything(lab):
    document = json.loads(VERSION_1.read_text())
    parts = document["viewer"]["parts"]
    parts[0] += ' extra [label="extra" URL="javascript:alert(1)" image="/missing.png"]'
    (lab.server.root / "linked.json").write_text(json.dumps(document))
    viewer = double_click(lab, "linked.json")
    expect(viewer.locator("svg text", has_text="extra")).to_be_attached()
    expect(viewer.locator("svg a, svg image")).to_have_count(0)
    lab.command("application:close")
