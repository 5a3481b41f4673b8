"""Who used and who held each GPU. It does no I/O and reads no clock. Start at `types.py`.

loads ─▶ attribute ─▶ deltas ─┬──────────────────────────────┬▶ totals ─▶ the snapshot
         (shares,             ├▶ claimants ─▶ holds ─▶ spans ─┤
          board_power)        │  jobs ──────▶ (timeline)      │
                              └▶ payers ─▶ charges ───────────┴▶ hours ─▶ the store
                                                                 (clock, boots)
"""
