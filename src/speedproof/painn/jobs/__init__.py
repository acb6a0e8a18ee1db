"""The kinds of case that the workflow can run. A case's key `job` picks one, and `workload.py` hands its calls to that.

```
base.py         Job: what each kind defines
inputs.py       the model and the structures, which both kinds have
predict.py      energies and forces
md.py           a short run of molecular dynamics
comparisons.py  small calls that launch the GPU's other kernels
```
"""
