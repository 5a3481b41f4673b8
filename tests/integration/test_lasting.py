"""The short form of `make soak`."""

from benchmarks.soak import crowd, soak


def test_churn_restarts_and_faults():
    outcome = soak(samples=2000, containers=200, restarts=15, seed=1)
    assert outcome.problems == []
    assert outcome.done["faults"] >= 7


def test_200_scrapers():
    results = crowd(scrapers=200, seconds=3)
    assert results["answered"] >= 200
    assert results["failed"] == 0
