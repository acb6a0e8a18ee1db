"""The kinds of case that the workflow can run. A case's key `job` picks one, and `workload.py` hands its calls to that.

```
base.py          Job: what each kind defines
inputs.py        the keys that name or size a case's tokens, and reading those tokens
encode.py        encoding documents and queries
maxsim.py        exact MaxSim of every query with every document
search.py        searching a compressed index
index_arrays.py  building that index, and keeping it as arrays
```

To add a kind, subclass `Job` in a file here. Then, in `workload.py`, add it to `_JOBS`, and give its cases, the
tolerances of its outputs and the kinds of its stages.
"""
