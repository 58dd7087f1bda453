"""The findings stay the same when a case's arithmetic is spelled in another way."""

import ast
import os
import textwrap
import zlib

import pytest
import torch

import autograd_lens as al
from tests.diagnose.labels import CASES, alarms_of

pytestmark = pytest.mark.filterwarnings("ignore")

# Each is compiled as if it were a part of torch, so that its calls belong to the case's own line.
STYLES = {
    "aliases": """{
        "Add": lambda a, b: torch.add(a, b), "Sub": lambda a, b: torch.subtract(a, b),
        "Mult": lambda a, b: torch.multiply(a, b), "Div": lambda a, b: torch.true_divide(a, b),
        "MatMult": lambda a, b: torch.linalg.matmul(a, b), "Pow": lambda a, b: a.pow(b),
        "USub": lambda a: a.negative(), "Gt": lambda a, b: a.greater(b),
        "Lt": lambda a, b: torch.less(a, b), "GtE": lambda a, b: a.greater_equal(b)}""",
    "reordered": """{
        "Add": lambda a, b: b + a, "Sub": lambda a, b: -b + a, "Mult": lambda a, b: b * a,
        "Div": lambda a, b: a.divide(b), "USub": lambda a: a * -1}""",
    "views": """{
        "Add": lambda a, b: a.view_as(a) + b, "Sub": lambda a, b: a.reshape(a.shape).sub(b),
        "Mult": lambda a, b: a.unsqueeze(0).squeeze(0).mul(b), "Div": lambda a, b: a.view_as(a) / b,
        "USub": lambda a: -a.view_as(a)}""",
}
DISPATCH = """
number_first = {
    "Add": lambda a, b: b.add(a), "Sub": lambda a, b: -b + a, "Mult": lambda a, b: b.mul(a),
    "Div": lambda a, b: b.reciprocal() * a, "Gt": lambda a, b: b < a, "Lt": lambda a, b: b > a}

def respelled(name, plain, *operands):
    if name in table and isinstance(operands[0], torch.Tensor):
        return table[name](*operands)
    if name in number_first and type(operands[0]) in (int, float) and torch.is_tensor(operands[1]):
        return number_first[name](*operands)
    return getattr(operator, plain)(*operands)
"""
PLAIN = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "MatMult": "matmul"}
PLAIN |= {"Pow": "pow", "USub": "neg", "Gt": "gt", "Lt": "lt", "GtE": "ge"}
METHOD_ALIASES = {"clamp": "clip", "cat": "concatenate", "abs": "absolute", "acos": "arccos"}


class Respell(ast.NodeTransformer):
    def visit_BinOp(self, node):
        return self.call(self.generic_visit(node), node.op, node.left, node.right)

    def visit_UnaryOp(self, node):
        return self.call(self.generic_visit(node), node.op, node.operand)

    def visit_Compare(self, node):
        self.generic_visit(node)
        is_simple = len(node.ops) == 1
        return self.call(node, node.ops[0], node.left, *node.comparators) if is_simple else node

    def visit_Attribute(self, node):
        if not (isinstance(node.value, ast.Name) and node.value.id == "np"):
            node.attr = METHOD_ALIASES.get(node.attr, node.attr)
        return self.generic_visit(node)

    def call(self, node, operator, *operands):
        name = type(operator).__name__
        if name not in PLAIN or all(isinstance(each, ast.Constant) for each in operands):
            return node
        arguments = [ast.Constant(name), ast.Constant(PLAIN[name]), *operands]
        return ast.copy_location(ast.Call(ast.Name("_respelled", ast.Load()), arguments, []), node)


def outcome(case, folder, style):
    script = folder / f"{style}.py"
    script.write_text(case.program)
    tree, helpers = ast.parse(case.program), {}
    if style in STYLES:
        tree = ast.fix_missing_locations(Respell().visit(tree))
        source = f"import operator, torch\ntable = {STYLES[style]}{DISPATCH}"
        exec(compile(source, os.path.join(torch.__path__[0], "spelling.py"), "exec"), helpers)
    variables = {"__name__": "__main__", "_respelled": helpers.get("respelled")}
    trace = al.Trace(variables)
    try:
        with trace:
            exec(compile(tree, str(script), "exec"), variables)
    except (Exception, SystemExit):
        pass  # The findings explain it.
    found = trace.verify()
    places = [each.location and each.location.line for each in found]
    told = [(each.kind, each.severity, sorted(each.tensors)) for each in found]
    return trace.verdict.status, type(trace.error), sorted(zip(told, places, strict=True))


def parameters():
    """Half of the cases are tried in one style by default. The slow suite tries all in each."""
    for case in CASES.values():
        for index, style in enumerate(STYLES):
            is_quick = zlib.crc32(case.name.encode()) % (2 * len(STYLES)) == index
            marks = () if is_quick else pytest.mark.slow
            yield pytest.param(case, style, marks=marks, id=f"{case.name}-{style}")


@pytest.mark.parametrize(("case", "style"), list(parameters()))
def test_another_spelling_gets_the_same_findings(case, style, tmp_path):
    assert outcome(case, tmp_path, style) == outcome(case, tmp_path, "plain")


def in_a_function():
    for case in CASES.values():
        is_quick = case.kind == "update" or "warm_up" in case.name
        yield pytest.param(case, marks=() if is_quick else pytest.mark.slow, id=case.name)


@pytest.mark.parametrize("case", list(in_a_function()))
def test_a_case_inside_a_function_whose_variables_are_gone_at_the_end(case, tmp_path):
    script = tmp_path / "program.py"
    script.write_text(f"def main():{textwrap.indent(case.program, '    ')}main()\n")
    trace = al.trace_script(script)
    trace.verify()
    alarms = alarms_of(trace)
    assert not alarms if case.is_healthy else case.is_located_by(alarms[0])
