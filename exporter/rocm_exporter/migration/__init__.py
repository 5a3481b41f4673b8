"""`migrate`: verdicts on a team's own dashboards and rules.

files -> documents -> queries -> query_checker (grafana, promql, tracing, names, labels, rewrite)
-> report
"""
