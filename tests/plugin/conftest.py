from tests.plugin import import_guard

import_guard.install()
collect_ignore = ["in_agent"]  # test_agent.py runs those on the agent's Python
