"""The kinds of case that the workflow can run. A case's key `job` picks one, and `workload.py` hands its calls to that.

```
base.py      Job: what each kind defines
solve.py     the Fokker-Planck solve
simulate.py  any SDE
models.py    the built-in SDEs, and their known answers
```
"""
