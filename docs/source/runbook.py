"""docs/runbook.md, from the health rules."""

from docs.source.markdown import code, page, table
from rocm_exporter.health.rules import ACTIONS, BY_REASON, Rule
from rocm_exporter.model import UNHEALTHY


def runbook() -> str:
    introduction = """
        # Runbook

        Find the `reason` of your alert or finding below. [Answer a page](on-call.md) shows how to
        see the evidence for it, and who was affected.

        Names such as `event_seconds` are [health thresholds](configuration.md#health-thresholds)
        that you can set. [Health](health.md) explains how a GPU gets its state.

        ## Actions
        """
    actions = table(
        ("Action", "What to do"), [(code(name), words) for name, words in ACTIONS.items()]
    )
    findings = [
        f"### {rule.reason}\n\n{rule.meaning}\n\n"
        f"- State: **{rule.state}**\n- Action: {_action(rule)}\n- It clears {rule.clears}."
        for rule in BY_REASON.values()
    ]
    return page("health/rules.py", introduction, actions, "## Findings", *findings)


def _action(rule: Rule) -> str:
    """Someone who is paged gets the steps in place, and the others a link."""
    if rule.state == UNHEALTHY and rule.action != "watch":
        return f"`{rule.action}`. {ACTIONS[rule.action]}"
    return f"[`{rule.action}`](#actions)"
