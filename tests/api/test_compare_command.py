import pytest

import autograd_lens as al
from autograd_lens.cli import main

MODEL = (
    "import torch\nw = torch.arange(3.0, requires_grad=True)\nh = {}\nh.square().sum().backward()"
)


@pytest.mark.parametrize(
    ("spelling", "status"),
    [("torch.nn.functional.silu(w)", 0), ("w * w.sigmoid().detach()", 1), ("1 / 0", 1)],
)
def test_the_status_tells_whether_two_runs_differ(tmp_path, monkeypatch, capsys, spelling, status):
    monkeypatch.chdir(tmp_path)
    for name, code in [("a", "w * w.sigmoid()"), ("b", spelling)]:
        (tmp_path / f"{name}.py").write_text(MODEL.format(code))
        al.trace_script(f"{name}.py").save(f"{name}.json")
    assert main(["compare", "a.json", "b.json"]) == main(["compare", "a.json", "b.py"]) == status
    if "detach" in spelling:
        assert "b.py, line 3" in capsys.readouterr().out
    assert main(["compare", "a.json", "absent.json"]) == 2
