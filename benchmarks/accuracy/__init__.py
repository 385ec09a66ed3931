"""Whether a real model does as well through agentgrammar as it does alone.

| Study | Asks | Cases |
|---|---|---|
| `forbidden` | Does a tool ever run with a value that the grammar chose? | `limits` |
| `legal` | Are right values near a limit let through? | `limits` |
| `bfcl` | Are as many calls right, and does confidence tell which? | public data |
| `tasks` | Does the shape of a turn change what gets done? | `worlds` |

`alone` runs plain `generate`, `ours` runs the package, and both save what they get in a `store`.
The studies judge those `records` afterwards, so a change to the judging needs no new run.
"""
