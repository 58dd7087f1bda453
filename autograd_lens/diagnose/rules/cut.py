"""A value that depends on something trainable left the graph and still reached the loss."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from autograd_lens.capture.backward.passes import Pass
from autograd_lens.capture.forward.flow import Value
from autograd_lens.diagnose.cut_drafts import Suspect, cut_draft, cut_places
from autograd_lens.diagnose.cut_wording import wording
from autograd_lens.diagnose.drafts import Draft, listing, place, value_name
from autograd_lens.diagnose.draws import flat_draws, is_decoded
from autograd_lens.diagnose.facts import Facts
from autograd_lens.diagnose.flow import Cut, way_from
from autograd_lens.diagnose.intent import (
    is_added_back,
    is_draw,
    is_evaluation,
    is_explicit,
    is_straight_through,
    is_support_check,
    purpose,
)
from autograd_lens.diagnose.partial import lost_part
from autograd_lens.diagnose.residuals import is_in_residual
from autograd_lens.diagnose.terms import terms_of
from autograd_lens.diagnose.trips import Evidence
from autograd_lens.diagnose.zeroed import zeroed_on_purpose

_MOST_SITES = 64
_ENABLE = "Put the computation of this loss, and its backward, inside `with torch.enable_grad():`."


def cut(facts: Facts) -> Iterator[Draft]:
    yield from _Search(facts).drafts()


class _Search:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.flow = facts, facts.flow
        self.passes = [each for each in facts.passes if each not in facts.explained_passes]
        self.hungry = {**facts.starved, **dict.fromkeys(zeroed_on_purpose(facts))}
        self.told: set[object] = set()

    def drafts(self) -> Iterator[Draft]:
        self._guess_trips()
        for each in self.passes:
            yield from self._dead_loss(each)
        yield from self._starving()
        for each in reversed(self.passes):
            if each.wanted is None:
                yield from self._constant_terms(each)
                yield from self._lesser_cuts(each)

    @cached_property
    def varying(self) -> dict[Value, Value | None]:
        return self.flow.downstream(value for value in self.flow.users if value.requires_grad)

    @cached_property
    def learning(self) -> dict[Value, Value | None]:
        """The values whose gradient goes on to a tensor that somebody trains."""
        starts = [
            value
            for value in self.flow.users
            if value.requires_grad
            and not self.flow.tracked_parents(value)
            and not (value.leaf and self.facts.is_stand_in(value.leaf))
        ]
        return self.flow.downstream(starts, lambda value: bool(self.flow.tracked_parents(value)))

    def _guess_trips(self) -> None:
        """Look for weaker signs of a trip outside torch where nothing else explains a loss."""
        facts = self.facts
        for each in self.passes if facts.trips.escapes else ():
            upstream = facts.upstream(each)
            reached = {value.leaf for one in self.passes for value in facts.upstream(one)}
            lost = [leaf for leaf in self.hungry if leaf not in reached or leaf in facts.connected]
            dead = not any(value in self.learning for value in each.losses)
            after = self.flow.downstream(v for leaf in lost for v in facts.values_of.get(leaf, ()))
            suspects = {op for op in facts.trips.escapes if op.inputs[0] in after}
            if dead and not suspects and not self._cuts_above(each.losses):
                suspects = {op for op in facts.trips.escapes if op.inputs[0] in self.varying}
            found = bool(suspects) and facts.trips.guess(suspects, upstream, Evidence.LATER)
            if not found and not dead:
                found = self._guess_constant_term(each)
            if found:
                facts.flow_changed()
                vars(self).pop("varying", None)
                vars(self).pop("learning", None)

    def _guess_constant_term(self, within: Pass) -> bool:
        terms = [term for loss in within.losses for term in terms_of(loss, self.varying)]
        constants = [term.value for term in terms if term.value not in self.varying]
        if not constants:
            return False
        into = self.flow.upstream(constants)
        suspects = {op for op in self.facts.trips.escapes if op.inputs[0] in self.varying}
        arrays = {op for op in suspects if not isinstance(op.escaped, int | float)}
        return self.facts.trips.guess(arrays, into, Evidence.SAME_CALL)

    def _cuts_above(self, values: list[Value]) -> list[Cut]:
        """The cuts nearest to values that lead back to nothing trainable."""
        dead = self.flow.upstream(values, lambda value: value not in self.learning)
        cuts = [cut for value in dead for cut in self.flow.cuts_into(value)]
        return [cut for cut in cuts if cut.source in self.learning] or cuts

    def _unrecorded(self, losses: list[Value]) -> list[Cut]:
        """If the loss itself was computed with gradients off, that outranks any earlier cut."""
        if any(value.producer and value.producer.switch for value in losses):
            dead = self.flow.upstream(losses, lambda value: not value.requires_grad)
            cuts = [cut for value in dead for cut in self.flow.cuts_into(value)]
            if switched := [cut for cut in cuts if wording(cut).kind == "grad-disabled"]:
                return switched
        return self._cuts_above(losses)

    def _dead_loss(self, within: Pass) -> Iterator[Draft]:
        losses = within.losses
        if any(value in self.learning or (value.leaf and not value.producer) for value in losses):
            return
        if any(value.grad_fn and not self.flow.tracked_parents(value) for value in losses):
            return  # Its graph was built where the lens did not look.
        suspects = self._ranked(self._suspects(self._unrecorded(losses), within))
        starves = any(each.leaves for each in suspects)
        if not starves and (self._has_frozen_layer(suspects) or within.kind == "lens"):
            return
        if suspects:
            self.facts.explained_passes.add(within)
            best = suspects[0]
            leaves = self.flow.leaves_below(cut.source for each in suspects for cut in each.cuts)
            effect = "the loss has no graph"
            if within.roots:
                effect = f"the loss only seems to have a graph and never reaches {listing(leaves)}"
            if self._is_news(best):
                draft = cut_draft(self.facts, best, effect, leaves, suspects[1:])
                draft.severity = "error" if within.error else "warning"
                if within.op and within.op.switch and draft.kind == "grad-disabled":
                    draft.fix = _ENABLE
                if draft.kind == "grad-disabled" and is_evaluation(within, leaves):
                    what = wording(best.cut).what
                    draft.message = f"{what}, which looks intended: nothing here is trained."
                    draft.severity, draft.fix = "note", ""
                yield draft

    def _has_frozen_layer(self, suspects: list[Suspect]) -> bool:
        """Whether the cuts are deliberate, and what follows them was frozen in this trace."""
        if not suspects or not all(is_explicit(each.cut) for each in suspects):
            return False
        upstream = self.facts.upstream(suspects[0].within)
        after = self.flow.downstream([each.cut.result for each in suspects], upstream.__contains__)
        used = (each for value in after for each in self.flow.parents(value))
        return any(each.leaf and each.leaf.is_parameter and not each.requires_grad for each in used)

    def _starving(self) -> Iterator[Draft]:
        facts = self.facts
        if not self.hungry:
            return
        after = self.flow.downstream(
            value for leaf in self.hungry for value in facts.values_of.get(leaf, ())
        )
        suspects: list[Suspect] = []
        for within in reversed(self.passes):
            got_nothing = within.kind == "grad" and within.op and not within.op.outputs
            if within.wanted is None or within.error or got_nothing:
                values = [value for value in facts.upstream(within) if value in after]
                cuts = [cut for value in values for cut in self.flow.cuts_into(value)]
                suspects += self._suspects([cut for cut in cuts if cut.source in after], within)
        excused: list[tuple[Suspect, str]] = []
        ranked = self._ranked(suspects)
        for each in ranked:
            leaves = [leaf for leaf in each.leaves if leaf not in facts.explained]
            if not leaves:
                continue
            kin = [one for one in ranked if self._is_kin(one, each)]
            leaves = list({leaf: None for one in kin for leaf in one.leaves})
            reason = "" if not each.within.roots else purpose(facts, each.cut, leaves, each.within)
            if reason:
                excused.append((each, reason))
            elif self._is_news(each):
                others = [one for one in ranked if one not in kin and one.leaves.keys() & leaves]
                effect = f"no gradient reaches {listing(leaves)}"
                if facts.connected.issuperset(leaves):
                    effect = f"only the zeros of a `0 *` reach {listing(leaves)}"
                yield cut_draft(self.facts, each, effect, leaves, others)
            else:
                facts.explained.update(leaves)
        for each, reason in excused:
            kin = [one for one, _ in excused if self._is_kin(one, each)]
            leaves = [leaf for one in kin for leaf in one.leaves if leaf not in facts.explained]
            if leaves:
                message = f"No gradient reaches {listing(leaves)}, which looks intended: {reason}."
                places = cut_places(self.facts, each.cut)
                yield Draft(wording(each.cut).kind, "note", message, "", places, leaves)

    def _constant_terms(self, within: Pass) -> Iterator[Draft]:
        judged: set[object] = set()
        for loss in within.losses:
            for term in terms_of(loss, self.varying):
                made = term.value.producer
                key = (term.added_by.site, made and made.site, term.value in self.learning)
                if key in judged:
                    continue  # Another round of a loop.
                judged.add(key)
                if term.value in self.learning:
                    # A Python number that is added is no tensor, so the sum carries its trip.
                    sums = term.added_by.outputs
                    cuts = [c for v in sums for c in self.flow.cuts_into(v) if c.reentry]
                    name = "a term of the loss"
                elif term.value in self.varying and term.value.is_float | (not term.value.shape):
                    cuts = self._cuts_above([term.value])
                    name = f"the loss term {value_name(term.value)}"
                    name = name if term.value.label else "a term of the loss"
                else:
                    continue
                if not cuts or self._is_baseline(cuts, term.value, term.others):
                    continue
                best, *others = self._ranked(self._suspects(cuts, within))
                leaves = self.flow.leaves_below(cut.source for cut in cuts)
                if not self.facts.explained.issuperset(leaves) and self._is_news(best):
                    effect = f"{name} is a constant that trains nothing"
                    draft = cut_draft(self.facts, best, effect, leaves, others)
                    draft.places.insert(2, place(term.added_by.location, "added here"))
                    yield draft

    def _is_baseline(self, cuts: list[Cut], term: Value, others: list[Value]) -> bool:
        if all(is_support_check(self.facts, cut, term) for cut in cuts[:_MOST_SITES]):
            return True
        if all(is_added_back(self.facts, cut, term) for cut in cuts[:_MOST_SITES]):
            return True
        others = [each for each in others if each is not term]
        if any(is_straight_through(self.facts, cut, others) for cut in cuts[:_MOST_SITES]):
            return True
        if not all(is_explicit(cut) or cut.reentry for cut in cuts):
            return False
        # `hard.detach() - soft.detach() + soft` spreads the trick over two sums.
        later = [out for op in self.flow.users.get(term, ()) for out in op.outputs]
        added = {v for out in later for op in self.flow.users.get(out, ()) for v in op.sources}
        return math.prod(term.shape) > 1 and any(cut.source in added for cut in cuts)

    def _lesser_cuts(self, within: Pass) -> Iterator[Draft]:
        """Cuts behind which the tensors still get a gradient, but not all that they should."""
        upstream = self.facts.upstream(within)
        cuts = [cut for value in upstream for cut in self.flow.cuts_into(value)]
        flat = [cut for value in upstream for cut in flat_draws(value)]
        # Where such a draw leaves a tensor with nothing at all, the rule for zeros speaks.
        flat = [c for c in flat if all(x.moved for x in self.flow.leaves_below([c.source]))]
        for each in self._suspects([*cuts, *flat], within):
            if (is_draw(each.cut) or each.cut in flat) and is_decoded(self.facts, each.cut, within):
                leaves = self.flow.leaves_below(cut.source for cut in each.cuts)
                effect = f"what is computed from the draw does not train {listing(leaves)}"
            elif any(is_in_residual(self.facts, cut, within) for cut in each.cuts[:_MOST_SITES]):
                sources = (cut.source for cut in each.cuts if cut.source.leaf is None)
                leaves = self.flow.leaves_below(sources)
                leaves = [leaf for leaf in leaves if leaf.module] or leaves
                effect = f"its part of the loss is a constant that does not train {listing(leaves)}"
            elif each.cut.result.is_float and (leaves := lost_part(self.facts, each.cut, within)):
                effect = f"a part of {listing(leaves)} gets no gradient"
            else:
                continue
            if not self.facts.explained.issuperset(leaves) and self._is_news(each):
                yield cut_draft(self.facts, each, effect, leaves, [])

    def _suspects(self, cuts: list[Cut], within: Pass) -> list[Suspect]:
        by_line: dict[object, Suspect] = {}
        for each in cuts:
            key = (self._line(each), each.result.is_float)
            if key in by_line:
                by_line[key].cuts.append(each)
            elif len(by_line) < _MOST_SITES:
                by_line[key] = Suspect([each], within)
        for suspect in by_line.values() if self.hungry else ():
            leaves = self.flow.leaves_below(each.source for each in suspect.cuts)
            suspect.leaves = {leaf: None for leaf in leaves if leaf in self.hungry}
        return list(by_line.values())

    def _ranked(self, suspects: list[Suspect]) -> list[Suspect]:
        """A value's own way to the loss before a mask or a target made from it."""
        order = {each: index for index, each in enumerate(self.passes)}

        def weight(each: Suspect) -> tuple[int, ...]:
            way = way_from(each.cut.result, self.facts.upstream(each.within))
            keeps_value = all(value.is_float for value in way)
            return (order[each.within], bool(each.leaves), keeps_value, len(each.leaves))

        return sorted(suspects, key=weight, reverse=True)

    def _line(self, cut: Cut) -> object:
        return next((each and (each.file, each.line) for each in cut_places(self.facts, cut)), None)

    def _is_kin(self, one: Suspect, other: Suspect) -> bool:
        return one.within is other.within and self._line(one.cut) == self._line(other.cut)

    def _is_news(self, suspect: Suspect) -> bool:
        line = self._line(suspect.cut)
        known = line in self.told
        self.told.add(line)
        return not known
