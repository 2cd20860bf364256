"""Which of a manifest's bundles an inventory matches, and which parts differ from their like."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from qualify.firmware.inventory import Inventory
from qualify.firmware.manifest import Bundle
from qualify.firmware.versions import order_of
from qualify.model.record import Component

Hits = tuple[Bundle, list[Component]]


@dataclass(frozen=True)
class Match:
    """`nearest` is the bundle that is matched, or that takes the fewest updates, which are `wrong`.

    `blocked` and `deprecated` have the parts that fall under such bundles. `unread` has the components that the
    answer depends on and that are not known.
    """

    nearest: Bundle | None
    wrong: list[Component]
    blocked: list[Hits]
    deprecated: list[Hits]
    unread: list[str]

    @property
    def bundle(self) -> Bundle | None:
        """The one that decides the verdict."""
        if self.blocked:
            return self.blocked[0][0]
        return None if self.wrong else self.deprecated[0][0] if self.deprecated else self.nearest


def wrong_for(bundle: Bundle, components: Iterable[Component]) -> list[Component]:
    return [c for c in components if c.component in bundle.components and not bundle.allows(c.component, c.version)]


def match(bundles: Sequence[Bundle], inventory: Inventory) -> Match:
    """A bundle admits a host if every part fits. It blocks or deprecates one if, for each component, any part does."""
    components = inventory.components

    def unread(bundle: Bundle) -> list[str]:
        return [name for name in bundle.components if name in inventory.unread]

    def hits(bundle: Bundle) -> list[Component]:
        return [c for c in components if c.component in bundle.components and bundle.allows(c.component, c.version)]

    def lacks(bundle: Bundle) -> set[str]:
        return bundle.components.keys() - {component.component for component in hits(bundle)}

    def distance(bundle: Bundle) -> tuple[int, int, bool]:
        return len(wrong_for(bundle, components)), len(unread(bundle)), bundle.status != "approved"

    # One that only deprecates a version or two would otherwise always be the nearest, and hide all that is wrong.
    approved = [bundle for bundle in bundles if bundle.status == "approved"]
    least = min((len(bundle.components) for bundle in approved), default=0)
    whole = [b for b in bundles if b.status == "deprecated" and (len(b.components) >= least or not distance(b)[0])]
    nearest = min([*approved, *whole], key=distance, default=None)
    barred = [bundle for bundle in bundles if bundle.status == "blocked"]
    undecided = [name for b in barred if lacks(b) and lacks(b) <= set(unread(b)) for name in sorted(lacks(b))]
    return Match(
        nearest=nearest,
        wrong=wrong_for(nearest, components) if nearest else [],
        blocked=[(bundle, hits(bundle)) for bundle in barred if not lacks(bundle)],
        deprecated=[
            (bundle, hits(bundle))
            for bundle in bundles
            if bundle.status == "deprecated" and hits(bundle) and (bundle is nearest or not lacks(bundle))
        ],
        unread=list(dict.fromkeys([*(unread(nearest) if nearest else ()), *undecided])),
    )


def odd_ones_out(components: Collection[Component]) -> list[tuple[Component, str]]:
    """Each with the version that most of its like have. Where as many have another, the older is the odd one."""
    alike: dict[tuple[str, str | None], list[Component]] = {}
    for component in components:
        alike.setdefault((component.component, component.item), []).append(component)
    odd = []
    for (name, _), group in alike.items():
        counts = Counter(component.version.lower() for component in group)
        usual = max(group, key=lambda c: (counts[c.version.lower()], order_of(name, c.version))).version
        odd += [(component, usual) for component in group if component.version.lower() != usual.lower()]
    return odd
