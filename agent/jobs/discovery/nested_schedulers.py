"""Keeps a container that holds another scheduler's jobs from being counted beside them."""

from collections.abc import Callable, Iterable, Iterator

from agent.jobs.discovery.observations import Changed, Found, Gone, Observation


class NestedSchedulers:
    """One that is reported already ends when the first such job is found, and stays hidden.

    `homes` gives the directories of the schedulers that are in use, with or without jobs.
    """

    def __init__(self, homes: Callable[[], Iterable[str]]) -> None:
        self._homes = homes
        self._reported: set[str] = set()
        self._hidden: set[str] = set()

    def filter(self, observations: Iterable[Observation]) -> Iterator[Observation]:
        batch = list(observations)
        places = [each.place for each in batch if isinstance(each, Found)]
        found = [place.path for place in places]
        found += self._homes() if any(place.is_container for place in places) else ()
        holders = {path[:at] for path in found for at, letter in enumerate(path) if letter == "/"}
        for path in self._reported & holders:
            self._reported.remove(path)
            self._hidden.add(path)
            yield Gone(path)
        for observation in batch:
            match observation:
                case Found(place) if place.is_container and place.path in holders:
                    self._hidden.add(place.path)
                    continue
                case Found(place) if place.is_container:
                    self._reported.add(place.path)
                case Changed(path) if path in self._hidden:
                    continue
                case Gone(path):
                    self._reported.discard(path)
                    self._hidden.discard(path)
            yield observation
