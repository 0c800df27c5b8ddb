"""A site's benchmark score, which APEL needs in each record."""

from typing import NamedTuple

from agent.errors import quoted

_BENCHMARKS = ("si2k", "hepspec", "hepscore23")
_LOWEST, _HIGHEST = 0.001, 9_999_999.999  # APEL's column is a DECIMAL(10,3)


class ServiceLevel(NamedTuple):
    benchmark: str
    value: float


def parse_service_level(text: str) -> ServiceLevel:
    """The benchmark and score of ``hepscore23=12.5``. Raises `ValueError`."""
    benchmark, _, score = (part.strip() for part in text.lower().partition("="))
    if benchmark not in _BENCHMARKS or not score.replace(".", "", 1).isdecimal():
        raise ValueError(
            f"expected {', '.join(_BENCHMARKS)}, then = and a number, found {quoted(text)}"
        )
    if not _LOWEST <= float(score) <= _HIGHEST:
        raise ValueError(f"expected a score from {_LOWEST} to {_HIGHEST}, found {quoted(score)}")
    return ServiceLevel(benchmark, float(score))
