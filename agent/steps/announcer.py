"""Holds each step's start and end for a moment, while ids and names are on their way."""

import asyncio
from collections.abc import Iterable
from typing import Protocol

from agent.steps.life import Life
from agent.steps.model import Step


class Audience(Protocol):
    def pause_for(self, step: Step, waited: float) -> float | None:
        """How long until more may be known of `step`; None if there is nothing to wait for."""

    def start(self, step: Step) -> None: ...

    def end(self, step: Step) -> None: ...

    def forget(self, step: Step) -> None:
        """A fault of our own has cost this step."""


class Announcer:
    """Tells `audience` of one start and then one end for each step. A running step has no timer."""

    def __init__(self, audience: Audience) -> None:
        self.held: dict[Step, None] = {}  # the steps whose start is still to come
        self._audience = audience
        self._steps: dict[Life, Step] = {}
        self._due: dict[Step, asyncio.Handle] = {}
        self._is_let_go = asyncio.Event()  # some step is no longer held

    def add(self, step: Step) -> None:
        self.held[step] = None
        self._steps[step.life] = step

    def remove(self, step: Step) -> None:
        self._steps.pop(step.life, None)
        self._let_go(step)
        if announcement := self._due.pop(step, None):
            announcement.cancel()

    def turned(self, life: Life) -> None:
        """A step has begun, or is over."""
        step = self._steps.get(life)
        if step and step not in self._due:
            self._due[step] = asyncio.get_running_loop().call_soon(self._announce, step)

    async def started(self, steps: Iterable[Step]) -> None:
        """Wait until those of `steps` that have begun are announced."""
        for step in [step for step in steps if step.life.has_begun]:
            while step in self.held:
                self._is_let_go.clear()
                await self._is_let_go.wait()

    def flush(self) -> None:
        """Announce at once all that is being held."""
        while self._due:
            self._due.popitem()[1].cancel()
        for step in list(self._steps.values()):
            if step.life.has_begun and step in self.held:
                self._start(step)
            if step.life.is_leaving and step.life in self._steps:
                self._end(step)

    def _announce(self, step: Step, since: float | None = None) -> None:
        """Its start if that is still held, or else its end; or ask again after a pause."""
        del self._due[step]
        loop = asyncio.get_running_loop()
        since = since or loop.time()
        try:
            if pause := self._audience.pause_for(step, loop.time() - since):
                self._due[step] = loop.call_later(pause, self._announce, step, since)
            elif step not in self.held:
                self._end(step)
            else:
                self._start(step)
                if step.life.is_over:  # which `turned` passed over while the start was due
                    self.turned(step.life)
        except Exception as error:  # it must cost only this step, and be heard of
            fault = {"message": f"lost track of step {step.name}", "exception": error}
            loop.call_exception_handler(fault)
            self.remove(step)
            self._audience.forget(step)

    def _start(self, step: Step) -> None:
        self._let_go(step)
        self._audience.start(step)

    def _end(self, step: Step) -> None:
        self.remove(step)
        self._audience.end(step)

    def _let_go(self, step: Step) -> None:
        self.held.pop(step, None)
        self._is_let_go.set()
