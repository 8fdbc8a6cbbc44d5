"""From what was observed to what to do next. Pure: `decide(World) -> Plan`.

`phases` moves the rollout's state on, `goals` says what each pod should serve in that state, `actions`
says what brings a pod closer to its goal, and `report` says how things stand.
"""
