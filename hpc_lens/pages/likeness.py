"""Which numbers of several runs mean the same, and so may share a row or a figure."""

from collections.abc import Callable, Iterable, Mapping
from string import ascii_uppercase

Meaning = Mapping[str, str]
"""What a number depends on besides its name, such as {"aperture": "within 0.8″"}."""


def qualified(meanings: Mapping[str, Mapping[str, Meaning]]) -> dict[str, dict[str, str]]:
    """For each run, each name followed by whatever sets it apart from that name in another run."""
    seen: dict[tuple[str, str], set[str]] = {}
    for own in meanings.values():
        for name, meaning in own.items():
            for aspect, text in meaning.items():
                seen.setdefault((name, aspect), set()).add(text)

    def title(name: str, meaning: Meaning) -> str:
        apart = [text for aspect, text in meaning.items() if len(seen[name, aspect]) > 1]
        return f"{name} ({', '.join(apart)})" if apart else name

    return {
        label: {name: title(name, meaning) for name, meaning in own.items()}
        for label, own in meanings.items()
    }


def grouped[T](items: Iterable[T], alike: Callable[[T, T], bool]) -> list[list[T]]:
    """Groups in which every two are alike, in order of appearance."""
    groups: list[list[T]] = []
    for item in items:
        group = next((g for g in groups if all(alike(item, other) for other in g)), [])
        groups += [] if group else [group]
        group.append(item)
    return groups


def lettered[T](
    noun: str, values: Mapping[str, T], alike: Callable[[T, T], bool] = lambda a, b: a == b
) -> dict[str, str]:
    """For each run, the noun with a letter that it shares with the runs whose values are alike."""
    groups = grouped(values, lambda a, b: alike(values[a], values[b]))
    named = zip(ascii_uppercase, groups, strict=False)
    return {label: f"{noun} {letter}" for letter, group in named for label in group}
