"""Whether an outcome is a counterexample. The plain runs of the same calls show what is right.

Take a race of two calls of `view(5)`, which GETs a count of 0 and SETs it one higher. The plain
runs make one call after the other, and an interleaving lets both GET first:

    fact                          plain runs    interleaved
    view(5) A gives               None          None
    view(5) B gives               None          None
    afterwards read(5) gives      2             1
    afterwards views:5 holds      2             1

No plain run has the facts of the last column, so it is a counterexample. Had the key also held a
new token, it would differ between two plain runs. Such a value is compared more loosely: first
without its tokens, then only for being None, and then not at all.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

from keylab.explorer.story import RUNS, TakenStep, masked
from keylab.lab.answers.agreement import ROUNDING, SHOW, difference, relative_error
from keylab.lab.hazards.scenes import CRASHED, TIMED_OUT, Outcome, Scene
from keylab.results.measurements import Story
from keylab.servers.wire import Wording

PLAIN_RUNS = {
    "race": "One call after the other gives",
    "crash": "The whole call, or none of it, gives",
    "resend": "If no reply is lost, that is",
}


class Fact(NamedTuple):
    """Something that an outcome shows: an answer, or what a key holds."""

    source: str | bytes  # the operation, or the key
    words: str  # such as "afterwards read(5) gives"


Facts = dict[Fact, Any]


def exactly(value: Any) -> Any:
    return value


def without_tokens(value: Any) -> list[bytes]:
    return sorted(re.findall(rb"[\w*]+", masked(repr(value).encode())))


def only_if_none(value: Any) -> bool:
    return value is None


def not_at_all(value: Any) -> None:
    return None


VIEWS: list[Callable[[Any], Any]] = [exactly, without_tokens, only_if_none, not_at_all]


class Judge:
    def __init__(self, scene: Scene, repeated: list[list[Outcome]]) -> None:
        """`repeated` has each plain run several times over, which shows what is random in it."""
        self._scene, self.plain = scene, [runs[0] for runs in repeated]
        repeats = [[self._facts(run) for run in runs] for runs in repeated]
        self._allowed = [facts[0] for facts in repeats]
        self._views: Counter[str | bytes] = Counter()  # by source, an index of VIEWS
        for first, *others in repeats:
            for other in others:
                while differing := self._differing(first, other):
                    self._views.update({fact.source for fact in differing})

    @property
    def sees_all_data(self) -> bool:
        views = {VIEWS[view] for source, view in self._views.items() if isinstance(source, bytes)}
        return views <= {exactly, without_tokens}

    def failure(self, outcome: Outcome) -> str:
        """What is wrong with the outcome, or "" if nothing is shown to be."""
        # A client that does not resend raises instead. That is a crash, which is judged by itself.
        if self._scene.hazard == "resend" and outcome.calls[0].answer == TIMED_OUT:
            return ""
        if not any(made.changed for made in outcome.calls):
            return ""
        return self._lost_ttl(outcome) or self._lost_item(outcome) or self._strange_facts(outcome)

    def _lost_ttl(self, outcome: Outcome) -> str:
        def names(run: Outcome, has_ttl: bool) -> Counter[bytes]:
            return Counter(masked(each.key[1]) for each in run.data if each.has_ttl is has_ttl)

        whole = self.plain[:1] if self._scene.hazard == "crash" else self.plain
        expiring = {masked(name) for _, name in outcome.earlier_ttls}
        expiring.update(*(names(run, True) for run in whole))
        lasting = [names(run, False) for run in whole]
        for name, count in names(outcome, False).items():
            if name in expiring and all(each[name] < count for each in lasting):
                return f"{Wording().reply(name)} is left without its TTL, and never expires."
        return ""

    def _strange_facts(self, outcome: Outcome) -> str:
        # Once a later call has changed the data, it may have drawn another id, so nothing counts.
        unchanged = list(takewhile(lambda made: not made.changed, outcome.afterwards))
        seen = self._facts(outcome._replace(afterwards=unchanged))
        differing = [self._differing(seen, usual) for usual in self._allowed]
        if not all(differing):
            return ""
        if self._scene.hazard == "race":
            unheard_of = [fact for fact in seen if all(fact in each for each in differing)]
            for made, fact in zip(outcome.calls, seen, strict=False):
                gave_up = not made.changed and fact in unheard_of  # as when a lock is taken
                if gave_up or any(map(_is_refused_exec, made.steps)):  # A retry may draw a new id.
                    return ""
        firsts = {each[0] for each in differing}
        return self._in_words(seen, [fact for fact in seen | self._allowed[0] if fact in firsts])

    def _lost_item(self, outcome: Outcome) -> str:
        made, whole = outcome.calls[0], self.plain[0].calls[0]
        if made.answer == CRASHED and made.popped and whole.returns_what_it_popped:
            return (
                f"{made.call} has popped {SHOW.repr(whole.answer)}, which is lost with its caller."
            )
        return ""

    def _facts(self, outcome: Outcome) -> Facts:
        facts: Facts = {}
        if self._scene.hazard != "crash":  # A call that crashes returns nothing.
            for label, made in zip(self._scene.labels, outcome.calls, strict=True):
                facts[Fact(made.call.operation, f"{label} gives")] = made.answer
        for made in outcome.afterwards:
            fact = Fact(made.call.operation, f"afterwards {made.call} gives")
            if fact in facts:
                fact = fact._replace(words=f"after a further call, {made.call} gives")
            facts[fact] = made.answer
        if self._scene.hazard != "crash":  # It may leave what no operation reads, such as an id.
            by_name = defaultdict(list)
            for each in outcome.data:
                by_name[masked(each.key[1])].append(each.contents)
            for name, values in by_name.items():
                fact = Fact(name, f"afterwards {Wording().reply(name)} holds")
                facts[fact] = values[0] if len(values) == 1 else sorted(values, key=repr)
        return facts

    def _differing(self, seen: Facts, usual: Facts) -> list[Fact]:
        def differs(fact: Fact) -> bool:
            view = VIEWS[self._views[fact.source]]
            return relative_error(view(seen.get(fact)), view(usual.get(fact))) > ROUNDING

        keys = {fact: None for fact in usual if isinstance(fact.source, bytes)}  # They may be gone.
        return list(filter(differs, seen | keys))

    def _in_words(self, seen: Facts, facts: list[Fact]) -> str:
        said: dict[str, dict[str, None]] = defaultdict(dict)
        for usual in self._allowed:
            pairs = {fact: difference(_shown(fact, seen), _shown(fact, usual)) for fact in facts}
            ours = ", and ".join(f"{fact.words} {value}" for fact, (value, _) in pairs.items())
            theirs = ", ".join(expected for _, expected in pairs.values())
            said[ours][f"({theirs})" if len(pairs) > 1 else theirs] = None
        plain = PLAIN_RUNS[self._scene.hazard]
        return "\n     ".join(
            f"{ours}.\n     {plain} {' or '.join(each)}." for ours, each in said.items()
        )


def _shown(fact: Fact, facts: Facts) -> Any:
    """An answer as Python shows it, and a key's contents as redis-cli does."""

    def words(contents: Any) -> Any:
        if isinstance(contents, list):
            return list(map(words, contents))
        return Story(Wording(longest=sys.maxsize).reply(contents))

    return words(facts.get(fact)) if isinstance(fact.source, bytes) else facts.get(fact)


def _is_refused_exec(step: TakenStep) -> bool:
    return step.requests[-1][0].upper() == b"EXEC" and step.fate == RUNS and step.reply is None
