"""The rules, in the order in which they get to explain a tensor's trouble."""

from autograd_lens.diagnose.rules.freed_graph import freed_graph

RULES = (freed_graph,)
