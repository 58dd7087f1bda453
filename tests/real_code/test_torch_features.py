"""Each of torch's harder features works under the lens, or the lens says what it cannot show."""

import copy
import io
import subprocess
import sys

import numpy
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import autograd_lens as al
from autograd_lens.api.state import state_of
from tests.real_code.harness import alarms, declined_calls, notes, traced_unchanged


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Dropout(0.2), nn.Linear(8, 4))


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def step(model, forward=None):
    (forward or model)(torch.randn(5, 4, requires_grad=True)).square().mean().backward()
    return gradients(model), model.state_dict()


def autocast():
    model = network()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model(torch.randn(5, 4)).square().mean()
    loss.backward()
    return gradients(model)


def scaled_training():
    model, scaler = network(), torch.amp.GradScaler("cpu")
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        scaler.scale(model(torch.randn(5, 4)).square().mean()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
    return model.state_dict()


def checkpointed(reentrant):
    model = nn.Sequential(network(), nn.Tanh(), nn.BatchNorm1d(4), nn.Tanh())
    return step(model, lambda x: checkpoint(model, x, use_reentrant=reentrant))


def reentrant_checkpoint():
    return checkpointed(True)


def plain_checkpoint():
    return checkpointed(False)


def tied_weights():
    embed, head = nn.Embedding(6, 4), nn.Linear(4, 6, bias=False)
    head.weight = embed.weight
    tokens = torch.tensor([1, 2, 5])
    nn.functional.cross_entropy(head(embed(tokens)), tokens.roll(1)).backward()
    return gradients(embed)


def hooks():
    model, fired = network(), []
    model[0].register_forward_hook(lambda module, args, output: output * 2)
    model[3].register_full_backward_hook(lambda module, into, out: fired.append(out[0]))
    model[0].weight.register_hook(lambda grad: fired.append(grad.clone()) or grad * 3)
    model[0].bias.register_post_accumulate_grad_hook(lambda bias: fired.append(bias.grad.clone()))
    hidden = model(torch.randn(5, 4))
    hidden.retain_grad()
    hidden.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
    hidden.square().sum().backward()
    return gradients(model), fired, hidden.grad


def saved_tensor_hooks():
    model, events = network(), []

    def pack(tensor):
        events.append(1)
        return tensor.detach().double()

    def unpack(tensor):
        events.append(2)
        return tensor.float()

    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        return step(model), events


def sparse_gradients():
    table = nn.Embedding(10, 3, sparse=True)
    table(torch.tensor([1, 1, 4])).square().sum().backward()
    return table.weight.grad.coalesce()


def sparse_operands():
    weight = torch.randn(3, 2, requires_grad=True)
    adjacency = torch.eye(3).to_sparse().requires_grad_()
    rows = torch.eye(3).to_sparse_csr()
    (rows @ torch.sparse.mm(adjacency, weight)).square().sum().backward()
    return weight.grad, adjacency.grad.coalesce()


def complex_numbers():
    z = torch.randn(8, dtype=torch.complex64, requires_grad=True)
    (torch.fft.fft(z) * z.conj()).abs().sum().backward()
    return z.grad


def empty_tensors():
    model = nn.Linear(4, 2)
    model(torch.cat([torch.randn(3, 4), model.weight[:0].exp()])).square().sum().backward()
    return gradients(model)


class Tagged(torch.Tensor):
    pass


def subclass():
    model = network()
    result = model(torch.randn(5, 4).as_subclass(Tagged))
    result.square().mean().backward()
    return gradients(model), isinstance(result, Tagged)


def observant_subclass():
    """The lens's own look at a tensor must not reach the user's __torch_function__."""
    calls = []

    class Observant(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            calls.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    weight = torch.randn(3, requires_grad=True)
    (torch.randn(3).as_subclass(Observant) * weight).sin().sum().backward()
    return weight.grad, len(calls)


def data_loader():
    model = network()
    for (batch,) in DataLoader(TensorDataset(torch.randn(8, 4)), 4, shuffle=True, num_workers=1):
        model(batch).square().mean().backward()
    return gradients(model)


def copied_and_pickled():
    model = network()
    step(model)
    file = io.BytesIO()
    torch.save(copy.deepcopy(model), file)
    file.seek(0)
    return step(torch.load(file, weights_only=False))


def parametrized():
    layers = nn.Linear(4, 4), nn.Linear(4, 4)
    parametrizations = nn.utils.parametrizations
    return step(
        nn.Sequential(
            parametrizations.weight_norm(layers[0]), parametrizations.spectral_norm(layers[1])
        )
    )


def lazy_module():
    return step(nn.Sequential(nn.LazyLinear(3), nn.Tanh()))


def forward_mode():
    weight = torch.randn(3, requires_grad=True)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(torch.randn(3), torch.ones(3))
        tangent = torch.autograd.forward_ad.unpack_dual((dual * weight).sin()).tangent
    tangent.sum().backward()
    return weight.grad


def inference_between_steps():
    model = network()
    with torch.inference_mode():
        prediction = model(torch.randn(5, 4)).relu_()
    return step(model), prediction


def padded_inference():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    padding = torch.tensor([[False, False, True], [False, True, True]])
    with torch.no_grad():
        features = encoder(torch.randn(2, 3, 8), src_key_padding_mask=padding)
    head = nn.Linear(8, 1)
    head(features).square().mean().backward()
    return features, gradients(head)


FULLY_SHOWN = [
    autocast,
    scaled_training,
    reentrant_checkpoint,
    plain_checkpoint,
    tied_weights,
    hooks,
    saved_tensor_hooks,
    sparse_gradients,
    sparse_operands,
    complex_numbers,
    empty_tensors,
    subclass,
    observant_subclass,
    data_loader,
    copied_and_pickled,
    parametrized,
    lazy_module,
    forward_mode,
    inference_between_steps,
    padded_inference,
]


@pytest.mark.parametrize("program", FULLY_SHOWN)
def test_the_program_is_unchanged_and_its_nodes_can_be_called(program):
    trace = traced_unchanged(program)
    assert alarms(trace) == []
    assert "fault" not in notes(trace)
    assert "Backward" in trace.to_dot()
    assert declined_calls(trace.nodes) == []


def test_tied_weights_are_one_leaf():
    graph = state_of(traced_unchanged(tied_weights)).graph
    assert sum(node.kind == "leaf" for node in graph.nodes) == 1


def test_meta_tensors_have_a_graph_and_no_values():
    def program():
        weight = torch.empty(3, 4, device="meta", requires_grad=True)
        weight.tanh().sum().backward()
        return weight.grad.shape

    trace = traced_unchanged(program)
    assert alarms(trace) == []
    assert trace.node("TanhBackward0").inputs[0].gradient is None
    assert "meta" in notes(trace)


def fake_tensors():
    with torch._subclasses.FakeTensorMode():
        weight = torch.ones(3, requires_grad=True)
        weight.tanh().sum().backward()
    return weight.grad.shape


def nested_tensors():
    weight = torch.ones(3, requires_grad=True)
    rows = torch.nested.as_nested_tensor([weight[:2], weight], layout=torch.jagged)
    rows.tanh().values().sum().backward()
    return weight.grad


def dispatching_subclass():
    from torch.testing._internal.two_tensor import TwoTensor

    weight = TwoTensor(torch.ones(3), torch.zeros(3)).requires_grad_()
    weight.tanh().sum().backward()
    return weight.grad.a, weight.grad.b


@pytest.mark.parametrize("program", [fake_tensors, nested_tensors, dispatching_subclass])
def test_tensors_that_cannot_be_read_have_a_graph_and_a_note(program):
    trace = traced_unchanged(program)
    assert alarms(trace) == []
    assert trace.node("TanhBackward0").inputs[0].gradient is None
    assert "cannot read" in notes(trace)
    assert "fault" not in notes(trace)


@pytest.mark.timeout(180)
def test_compiled_code_is_one_opaque_node_and_is_not_compiled_again():
    compilations = []

    def backend(module, inputs):
        compilations.append(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    model = network()
    compiled = torch.compile(model, backend=backend, fullgraph=True)

    def program():
        model.zero_grad()
        return step(model, compiled)

    trace = traced_unchanged(program)
    assert len(compilations) == 1
    assert alarms(trace) == []
    assert "torch.compile" in trace.node("CompiledFunctionBackward")._record.note
    assert declined_calls(trace.nodes) in ([], ["CompiledFunctionBackward"])


def per_sample_gradients(model, batch):
    def loss(parameters, sample):
        return torch.func.functional_call(model, parameters, (sample,)).square().sum()

    parameters = {name: value.detach() for name, value in model.named_parameters()}
    return torch.func.vmap(torch.func.grad(loss), (None, 0))(parameters, batch)


@pytest.mark.parametrize(
    "transform",
    [
        per_sample_gradients,
        lambda model, batch: torch.func.jacrev(model)(batch[0]),
        lambda model, batch: torch.func.hessian(lambda x: model(x).square().sum())(batch[0]),
        lambda model, batch: torch.func.jvp(model, (batch,), (batch,)),
    ],
    ids=["vmap of grad", "jacrev", "hessian", "jvp"],
)
def test_function_transforms_run_unchanged_and_are_recorded(transform):
    trace = traced_unchanged(
        lambda: transform(nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(5, 4))
    )
    assert alarms(trace) == []
    assert "fault in the lens" not in notes(trace)
    assert all(node.location for node in trace.nodes)


def test_gradients_flow_out_of_a_transform():
    def program():
        model = nn.Sequential(nn.Linear(4, 3), nn.Tanh())
        return step(model, torch.func.vmap(torch.func.jacrev(model)))

    trace = traced_unchanged(program)
    assert alarms(trace) == []
    last = len(state_of(trace).graph.passes) - 1
    outer = [node for node in trace.nodes if node._record.backward_pass == last]
    assert len(outer) > 5
    assert declined_calls(outer) == []


def test_a_parameter_used_inside_and_outside_a_checkpoint_shows_its_whole_gradient():
    block = nn.Linear(3, 3)
    with al.trace() as trace:
        x = torch.randn(2, 3, requires_grad=True)
        block(checkpoint(block, x, use_reentrant=True)).sum().backward()
    torch.testing.assert_close(trace.node(block.weight).incoming[0], block.weight.grad)


def test_calling_a_node_leaves_numpys_random_state_alone():
    class Noisy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: grad * numpy.random.rand())

    with al.trace() as trace:
        Noisy.apply(torch.ones(2, requires_grad=True)).sum().backward()
    numpy.random.seed(0)
    trace.node("NoisyBackward").call()
    assert numpy.random.rand() == numpy.random.RandomState(0).rand()


FIRST_COMPILED_INSIDE = """
import torch, autograd_lens as al
graphs = []
def backend(module, inputs):
    graphs.append(str(module.graph))
    return torch._dynamo.lookup_backend("aot_eager")(module, inputs)
def broken_in_two(x):
    y = x.sin()
    torch._dynamo.graph_break()
    return y.cos().sum()
x, compile = torch.ones(3, requires_grad=True), torch.compile
with al.trace() as trace:
    compiled = torch.compile(broken_in_two, backend=backend)
    compiled(x).backward()
traced, x.grad = x.grad, None
compiled(x).backward()
assert torch.equal(traced, x.grad) and len(graphs) == 2 and torch.compile is compile, graphs
assert len(trace.nodes) == 2
if torch.__version__ >= (2, 13):  # Older versions don't show a compiled call's result.
    assert [node.location.line for node in trace.nodes] == [14, 14]
"""


@pytest.mark.timeout(180)
def test_code_that_is_first_compiled_inside_the_trace():
    subprocess.run([sys.executable, "-c", FIRST_COMPILED_INSIDE], check=True)


def test_a_data_loaders_worker_runs_without_the_lens():
    def modes_in_worker(_):
        return len(torch.overrides._get_current_function_mode_stack())

    with al.trace():
        loader = DataLoader(
            [0], num_workers=1, collate_fn=modes_in_worker, multiprocessing_context="fork"
        )
        assert list(loader) == [0]
