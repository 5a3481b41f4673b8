from tests.support.fleet import database, fleet, postgres  # noqa: F401 - they are fixtures
