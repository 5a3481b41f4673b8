"""`migrate`: verdicts on a team's own dashboards and rules.

files -> documents -> queries -> query_checker -> report

query_checker parses a query (grafana, promql), and has tracing follow it for each model of GPU
(profiles). That judges its selectors (names, labels, presence) and its operators (joins, flow,
functions, values). Then rewrite makes the mechanical changes.
"""
