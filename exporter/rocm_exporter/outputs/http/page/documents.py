"""The pages that the live page links to: the runbook, and one board's history."""

import html
import re

from rocm_exporter.health.rules import ACTIONS, BY_REASON, Rule
from rocm_exporter.history.report import History
from rocm_exporter.views.history import ticket

_FRAME = """<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <title>{title} · rocm-exporter</title>
  <link rel="icon" href="icon.svg">
  <link rel="stylesheet" href="page.css">
</head>
<body class="document">
  <nav><a href="../">Back to the page</a></nav>
  <main><h1>{title}</h1>{body}</main>
</body>
</html>
"""
_RUNBOOK_INTRODUCTION = (
    "A GPU with several findings is given the most severe of their actions, so the node's page "
    "may ask for more than this one does. Names like `event_seconds` are the exporter's settings, "
    "and ADDRESS stands for the GPU's."
)


def runbook() -> str:
    entries = "".join(map(_runbook_entry, BY_REASON.values()))
    return _FRAME.format(title="Runbook", body=_paragraph(_RUNBOOK_INTRODUCTION) + entries)


def board_history(history: History) -> str:
    text = html.escape("\n".join(ticket(history)))
    return _FRAME.format(title="GPU history", body=f"<pre>{text}</pre>")


def _runbook_entry(rule: Rule) -> str:
    texts = rule.meaning, f"Action: {rule.action}. {ACTIONS[rule.action]}", f"Clears {rule.clears}."
    return (
        f'<section id="{rule.reason}" class="finding {rule.state}">'
        f'<div class="title"><span class="badge {rule.state}">{rule.state}</span>'
        f"<h2>{rule.reason}</h2></div>{''.join(map(_paragraph, texts))}</section>"
    )


def _paragraph(text: str) -> str:
    with_code = re.sub("`(.*?)`", r"<code>\1</code>", html.escape(text))
    return f"<p>{with_code}</p>"
