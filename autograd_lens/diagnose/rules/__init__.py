"""The rules, in the order in which they get to explain a tensor's trouble."""

from autograd_lens.diagnose.rules.cut import cut
from autograd_lens.diagnose.rules.freed_graph import freed_graph
from autograd_lens.diagnose.rules.idle_step import idle_step
from autograd_lens.diagnose.rules.in_place import in_place
from autograd_lens.diagnose.rules.magnitude import magnitude
from autograd_lens.diagnose.rules.never_required import never_required
from autograd_lens.diagnose.rules.non_finite import non_finite
from autograd_lens.diagnose.rules.non_leaf import non_leaf
from autograd_lens.diagnose.rules.raising_node import raising_node
from autograd_lens.diagnose.rules.refused import refused
from autograd_lens.diagnose.rules.stale_optimizer import stale_optimizer
from autograd_lens.diagnose.rules.unheld import unheld
from autograd_lens.diagnose.rules.unused import unused
from autograd_lens.diagnose.rules.zero_gradient import zero_gradient

RULES = (
    refused,
    freed_graph,
    in_place,
    raising_node,
    non_finite,
    stale_optimizer,
    cut,
    never_required,
    non_leaf,
    zero_gradient,
    idle_step,
    unheld,
    unused,
    magnitude,
)
