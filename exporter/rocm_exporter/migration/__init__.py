"""`migrate`: verdicts on a team's own dashboards and rules.

files -> documents -> queries -> judge (grafana, promql, tracing, names, labels, rewrite) -> report
"""
