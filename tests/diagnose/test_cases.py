"""Every case is located, no healthy one raises an alarm, and the suggested fixes work."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest
import torch

CASES = Path(__file__).parent / "cases"
MARK = re.compile(r"\s*# <- (cause|also)$")
# The border between the kinds of each pair is a matter of taste.
FAMILY = {"grad-disabled": "cut", "vanishing": "zero-gradient"}

pytestmark = pytest.mark.filterwarnings("ignore")


def without_labels(name):
    lines = (CASES / f"{name}.py").read_text().splitlines()
    return "\n".join(["pass", *(MARK.sub("", line) for line in lines[2:])]) + "\n"


def alarms_of(trace):
    return [finding for finding in trace.findings if finding.severity != "note"]


@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.py")))
def test_case(name, traced):
    lines = (CASES / f"{name}.py").read_text().splitlines()
    kind = lines[1].removeprefix("# expect: ")
    trace = traced(without_labels(name), preamble="")
    alarms = alarms_of(trace)
    if kind == "healthy":
        assert trace.error is None
        assert alarms == []
        return
    assert len(alarms) == 1, "one cause gives one finding"
    found = alarms[0]
    assert FAMILY.get(found.kind, found.kind) == FAMILY.get(kind, kind)
    marked = {number for number, line in enumerate(lines, 1) if MARK.search(line)}
    assert marked & {place.line for place in (found.location, *found.related[:2])}
    assert found.fix
    assert found.message.endswith(".")


REASONS = {
    "attention_on_raw_pixels": "is saturated",
    "attention_over_one_key": "has one key",
    "loss_of_the_input": "ends at `guess`",
    "batch_norm_of_a_constant_input": "normalises values that are all equal",
    "bernoulli_gate": "draws discrete values",
    "clamp_excludes_initial_value": "`clamp` is flat for every input that matters here (its input",
    "compared_with_itself": "two inputs of `mse_loss` are equal",
    "deep_sigmoid_stack": "in each of 12 rounds with `sigmoid`",
    "every_index_is_padding": "equals its `padding_idx`",
    "head_replaced_after_optimizer": "and not `net.1.weight` and `net.1.bias`",
    "every_label_ignored": "equals its `ignore_index`",
    "frozen_zero_norm_weight": "by `norm.weight`, which is all zeros",
    "grid_out_of_range": "outside the image",
    "half_precision_underflow": "underflows",
    "integer_output_buffer": "into a tensor of",
    "hook_masks_a_tensor_used_twice": "A hook replaces",
    "hook_on_an_activation_makes_nan": "a hook makes",
    "inverted_mask": "by `padding`, which is all zeros",
    "layer_norm_of_one": "normalises values that are all equal",
    "learned_threshold_in_masked_fill": "A comparison turns",
    "padding_mask_covers_a_sequence": "`multi_head_attention_forward` makes NaN",
    "product_of_probabilities": "`prod` underflows",
    "q1_inner_gradient_in_validation": "recording `interpolate` on `probe`",
    "q4_times_zero_false_fix": "only the zeros of a `0 *`",
    "q5_rounded_lookup": "`round` before it is flat as well",
    "queue_updated_before_backward": "overwrites `Contrast.queue`",
    "rate_so_high_that_the_loss_overflows": "after the gradient's norm grows",
    "result_overwritten_by_assignment": "overwrites every element",
    "saturated_sigmoid_before_bce": "`sigmoid` is saturated",
    "scale_before_normalize": "`normalize` undoes",
    "second_derivative_of_relu_net": "does not change with the weights",
    "second_derivative_of_a_line": "is a constant",
    "state_of_the_first_layer": "one layer or direction",
    "boxes_that_do_not_overlap": "several zeros",
    "shifted_empty_slice": "`guess` has no elements",
    "softmax_over_single_column": "dimension of size 1",
    "spare_weight_set_through_data": "never uses `spare`",
    "square_starts_at_zero": "is exactly zero",
    "where_unselected_overflow": "`where` leaves that out",
}


@pytest.mark.parametrize(("name", "reason"), REASONS.items())
def test_the_reason_given_is_the_true_one(name, reason, traced):
    assert reason in traced(without_labels(name), preamble="").findings[0].message


@pytest.mark.parametrize(
    "name", ["deepcopy_for_inner_step", "prediction_and_target_swapped", "ok_unfrozen_teacher"]
)
def test_a_program_inside_a_function_gets_the_same_findings(name, traced):
    program = without_labels(name)
    wrapped = f"def main():\n{textwrap.indent(program, '    ')}main()\n"
    plain, inside = (traced(each, preamble="").findings for each in (program, wrapped))
    assert plain
    assert [each.message for each in inside] == [each.message for each in plain]


# A case, a phrase of the fix that the lens suggests, and that fix as an edit.
FIXES = [
    ("jacobian_row_by_row", "retain_graph=True", "backward()", "backward(retain_graph=True)"),
    ("rows_picked_between_steps", "anew in each step", "table[i]", "raw.square()[i]"),
    (
        "projection_rebinds_the_weight",
        "in place",
        "w = w.detach().clamp(-1, 1).requires_grad_()",
        "with torch.no_grad():\n        w.clamp_(-1, 1)",
    ),
    ("normalize_of_one_feature", "remove it", "nn.functional.normalize(score, dim=1)", "score"),
    ("logdet_of_a_reflection", "slogdet", "logdet(mix)", "linalg.slogdet(mix).logabsdet"),
    ("timestamps_as_a_feature", "normalise the data", "seconds @", "(seconds - 1.7e9) / 1e6 @"),
    ("kl_target_of_logarithms", "log_target=True", "reduction=", "log_target=True, reduction="),
    ("backward_without_parentheses", "parentheses", "loss.backward", "loss.backward()"),
    ("gradients_cleared_before_the_step", "zero_grad", "opt.zero_grad(set_to_none=False)", "pass"),
    ("vae_with_torch_normal", "randn_like", "torch.normal(mean, ", "mean + torch.randn(16, 2) * ("),
    ("rate_so_high_that_the_loss_overflows", "Lower the learning rate", "lr=0.6", "lr=0.006"),
    ("ctc_target_too_long", "zero_infinity=True", "([6, 2]))", "([6, 2]), zero_infinity=True)"),
    ("std_of_one_sample", "skip such a batch", "data.split(4)", "data.split(4)[:-1]"),
    ("padding_mask_covers_a_sequence", "one position unmasked", "[True, True,", "[False, True,"),
    (
        "unsqueeze_in_place_after_softmax",
        "x.unsqueeze(",
        "weights.unsqueeze_",
        "weights = weights.unsqueeze",
    ),
    ("queue_updated_before_backward", "read a `.clone()`", "@ self.queue", "@ self.queue.clone()"),
    ("embedding_max_norm", "read a `.clone()`", "weight.T", "weight.clone().T"),
    ("slice_of_view_written", "into a `.clone()`", ".sigmoid()", ".sigmoid().clone()"),
    (
        "embedding_from_pretrained_output",
        "F.embedding",
        "nn.Embedding.from_pretrained(features, freeze=False)",
        "lambda ids: F.embedding(ids, features)",
    ),
    ("activation_grad_for_class_maps", "retain_grad", "\nhead(", "\nmaps.retain_grad()\nhead("),
    ("style_target_keeps_its_graph", "fixed target", "randn(1, 6))", "randn(1, 6)).detach()"),
    (
        "scale_before_normalize",
        "after `normalize`",
        " * temperature, dim=1)",
        ", dim=1) * temperature",
    ),
    ("second_derivative_of_relu_net", "tanh", "ReLU", "Tanh"),
    ("every_label_ignored", "no real class", "ignore_index=0", "ignore_index=-100"),
    ("product_of_probabilities", "logarithms", ".prod()", ".log().sum()"),
    ("grid_out_of_range", "-1 to 1", "3 + 5 * torch", "torch"),
    (
        "argmax_between_stages",
        "gumbel_softmax(scores, hard=True)",
        "F.one_hot(scores.max(-1).indices, self.vocab).float()",
        "F.gumbel_softmax(scores, hard=True)",
    ),
    ("comparison_only_gate", "sigmoid(x - threshold)", "(heat >= 0.5)", "(heat - 0.5).sigmoid()"),
    (
        "comparison_only_gate",
        "soft + (hard - soft).detach()",
        "(heat >= 0.5).float()",
        "heat + ((heat >= 0.5).float() - heat).detach()",
    ),
    (
        "uint8_round_trip",
        "x + (x.round() - x).detach()",
        "scaled.to(torch.uint8)",
        "scaled + (scaled.round() - scaled).detach()",
    ),
    ("sample_instead_of_rsample", "rsample()", ".sample(", ".rsample("),
    ("vae_with_sample", "rsample()", ".sample(", ".rsample("),
    ("penalty_without_create_graph", "create_graph=True", "retain_graph", "create_graph"),
    ("derivative_in_a_residual_has_no_graph", "create_graph=True", "retain_graph", "create_graph"),
    ("every_index_is_padding", "no real entry", "2, 4, padding_idx=0", "3, 4, padding_idx=2"),
    (
        "model_copied_after_optimizer",
        "Make the optimizer after",
        "deepcopy(net)",
        "deepcopy(net)\nopt = torch.optim.SGD(net.parameters(), lr=0.1)",
    ),
    ("attention_on_raw_pixels", "Normalise", "255 * ", ""),
    ("attention_over_one_key", "last dimension but one", "(4, 1, 1, 8)", "(1, 1, 4, 8)"),
    ("loss_of_the_input", "from that result", "(x, target)", "(guess, target)"),
    (
        "layers_in_a_plain_list",
        "nn.ModuleList",
        "[nn.Linear(4, 4), nn.Linear(4, 4)]",
        "nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])",
    ),
    ("floor_division", "(step(x) - x).detach()", "h // 2", "h + (h // 2 - h).detach()"),
    ("backward_returns_too_few", "None", "* ctx.factor", "* ctx.factor, None"),
    ("integers_asked_for_a_gradient", ".float()", "(4, 4))", "(4, 4)).float()"),
    ("round_width_through_float", "Keep it a tensor", "float(width)", "width"),
    ("gradients_normalised_by_zero", "clamp_min(1e-12)", ".norm()", ".norm().clamp_min(1e-12)"),
    (
        "tensor_for_a_parameter",
        "nn.Parameter",
        "torch.ones(1, requires_grad=True)",
        "nn.Parameter(torch.ones(1))",
    ),
    ("entropy_of_masked_scores", "-1e9", 'float("-inf")', "-1e9"),
    (
        "penalty_through_fused_attention",
        "sdpa_kernel",
        "out = ",
        "with sdpa_kernel(SDPBackend.MATH): out = ",
    ),
    (
        "penalty_through_once_differentiable",
        "Remove",
        "    @torch.autograd.function.once_differentiable\n",
        "",
    ),
    (
        "step_before_backward",
        "Keep the order",
        "opt.step()\n    loss.backward()",
        "loss.backward()\n    opt.step()",
    ),
    (
        "unfrozen_after_the_optimizer",
        "add_param_group",
        "_(True)",
        '_(True)\nopt.add_param_group({"params": net[0].parameters()})',
    ),
    ("state_of_the_first_layer", "`h[-1]`", "h[0]", "h[-1]"),
    ("list_of_losses_rewrapped", "torch.stack", "torch.tensor(", "torch.stack("),
    ("legacy_constructor", "torch.stack", "torch.Tensor(guesses)", "torch.stack(guesses)[:, 0]"),
    ("math_module_on_parameter", "torch's functions", "math.cos(", "torch.cos("),
    ("data_in_proximal_term", "the parameter itself", "mine.data", "mine"),
    ("loss_requires_grad_false_fix", "the tensor itself", "unit.detach()", "unit"),
    (
        "generated_weights_copied",
        "functional_call",
        'main.load_state_dict({"weight": weight})\nmain(',
        'main.requires_grad_(False)\ntorch.func.functional_call(main, {"weight": weight}, ',
    ),
    ("no_grad_decorated_tower", "outside `no_grad`", "    @torch.no_grad()\n", ""),
    ("no_grad_decorated_tower", "requires_grad_(False)", "_(True)", "_(False)"),
    ("update_rebinds_under_no_grad", "coef -= ...", "coef = coef - ", "coef -= "),
    ("reentrant_checkpoint_frozen_input", "use_reentrant=False", "=True", "=False"),
    ("table_cached_in_inference_mode", "torch.no_grad()", "inference_mode", "no_grad"),
    ("table_cached_in_inference_mode", ".clone()", "* self.table", "* self.table.clone()"),
    ("everything_frozen", "requires_grad_(True)", "\nnet(", "\nnet[2].requires_grad_(True)\nnet("),
    (
        "scaled_after_requires_grad",
        ".detach().requires_grad_()",
        "0.01\n",
        "0.01\n" + "kernel = kernel.detach().requires_grad_()\n",
    ),
    ("grad_of_a_slice", ".retain_grad()", "\nloss =", "\nchunk.retain_grad()\nloss ="),
    ("side_loss_left_out", "Use that result", "= main_loss\n", "= main_loss + side_loss\n"),
    ("final_norm_never_called", "Use it", "vocab(self.opening", "vocab(self.closing"),
    (
        "branch_on_parameter",
        "soft weight",
        "if out > threshold:\n    out = 2 * out",
        "out = out + torch.sigmoid(out - threshold) * out",
    ),
    ("q3_nearest_grid", "bilinear", "nearest", "bilinear"),
    ("softmax_over_single_column", "dimension that holds", ".softmax(dim=-1)", ".softmax(dim=1)"),
    ("dead_relu_density", "softplus", "F.relu(", "F.softplus("),
    ("clamp_excludes_initial_value", "sigmoid", ".clamp(0.05, 0.95)", ".sigmoid() * 0.9 + 0.05"),
    ("saturated_sigmoid_before_bce", "with_logits", "(logits.sigmoid()", "_with_logits(logits"),
    ("rsample_cancels_score_function", "`sample()`", "rsample", "sample"),
    (
        "sum_after_layer_norm",
        "distance from a target",
        "out.mean()",
        "(out - torch.randn_like(out)).square().mean()",
    ),
    (
        "sign_count_penalty",
        "(step(x) - x).detach()",
        "net.weight.sign()",
        "(net.weight + (net.weight.sign() - net.weight).detach())",
    ),
    ("half_precision_underflow", "bfloat16", "torch.float16", "torch.bfloat16"),
    ("log_of_underflowed_softmax", "log_softmax", "softmax(1).log()", "log_softmax(1)"),
    ("log_of_underflowed_softmax", "clamp_min(1e-12)", ".log()", ".clamp_min(1e-12).log()"),
    (
        "distance_to_itself",
        "clamp_min(1e-12).sqrt()",
        "squares.sqrt()",
        "squares.clamp_min(1e-12).sqrt()",
    ),
    ("fractional_power_of_zero", "clamp_min", "(1 - agree)", "(1 - agree).clamp_min(1e-12)"),
    ("where_unselected_overflow", "clamp(max=", "z.exp()", "z.clamp(max=15).exp()"),
    ("softmax_fully_masked_row", "-1e9", 'float("-inf")', "-1e9"),
    ("acos_at_one", "clamp(-1 + 1e-6, 1 - 1e-6)", ".acos()", ".clamp(-1 + 1e-6, 1 - 1e-6).acos()"),
    ("constant_column_standardised", "clamp_min(1e-12)", "std(0)", "std(0).clamp_min(1e-12)"),
    ("svd_repeated_singular_values", "distinct", "torch.eye(3, ", "torch.randn(3, 3, "),
    (
        "missing_targets_masked_after_loss",
        "out of its input",
        "- measured)",
        "- measured.nan_to_num())",
    ),
    ("residual_added_in_place", "x = x + y", "h += skip", "h = h + skip"),
    ("inplace_relu_on_shared_embedding", "inplace=False", "inplace=True", "inplace=False"),
    ("slice_overwritten_with_own_function", ".clone()", "3:], dim", "3:].clone(), dim"),
    ("state_array_overwritten", ".clone()", "* state[i]", "* state[i].clone()"),
    (
        "step_between_two_backwards",
        "before the step",
        "checker_opt.step()\nmaker.zero_grad()\nmaker_loss.backward()",
        "maker_loss.backward()\nchecker_opt.step()",
    ),
    ("leaf_updated_in_place", "torch.no_grad()", "w -= ", "with torch.no_grad():\n    w -= "),
    ("written_through_data", "new tensor", "gate.data.mul_(3)", "gate = gate * 3"),
    ("hidden_state_carried_over", ".detach()", "self.memory = h", "self.memory = h.detach()"),
    ("computed_before_the_loop", "anew in each step", "(scale *", "(raw.exp() *"),
    ("generator_graph_spent_by_critic", ".detach()", "= critic(drawn)", "= critic(drawn.detach())"),
    ("two_heads_two_backwards", "add the losses", "first.backward()\nsecond.", "(first + second)."),
    ("chaotic_rollout", "Shorten the chain", "= 70", "= 5"),
    ("diverging_descent", "learning rate", "lr=1.0", "lr=0.001"),
    (
        "deep_sigmoid_stack",
        "norm layers",
        "8), nn.Sigmoid()",
        "8), nn.BatchNorm1d(8), nn.Sigmoid()",
    ),
    ("backward_drops_a_factor", "derivative of", "return upstream", "return ctx.pitch * upstream"),
]


@pytest.mark.parametrize(("name", "phrase", "old", "new"), FIXES, ids=[each[0] for each in FIXES])
def test_suggested_fix_works(name, phrase, old, new, traced, tmp_path):
    program = without_labels(name)
    (finding,) = alarms_of(traced(program, preamble=""))
    assert phrase in finding.fix
    assert old in program
    fixed = program.replace(old, new).replace("stacked.requires_grad = True", "")
    assert alarms_of(traced(fixed, preamble="")) == []

    # Without the lens, the program runs and what suffered now gets a finite gradient.
    script = tmp_path / "fixed.py"
    script.write_text(fixed)
    tensors = {}
    for key, thing in runpy.run_path(str(script)).items():
        if isinstance(thing, torch.nn.Module):
            tensors.update(thing.named_parameters(prefix=key))
        elif isinstance(thing, torch.Tensor):
            tensors[key] = thing
    suffered = [tensors[each] for each in finding.tensors if each in tensors]
    gradients = [each.grad for each in suffered if each.requires_grad]
    assert all(each is not None and each.isfinite().all() for each in gradients)
    assert not gradients or any(each.any() for each in gradients)
