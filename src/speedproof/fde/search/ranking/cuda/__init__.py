"""The search on a GPU. A chunk of queries goes through all stages there, and only its hits come back.

```
backend.py       cutting the queries into chunks, and the order of the stages
arrays.py        the corpus and the queries on the device, laid out for the kernels
launches.py      each kernel's grid and arguments
search.cu        all kernels, from the files below
table.cuh        the table of centroid scores
first_stage.cuh  the estimates, by centroids or by FDEs
select.cuh       keeping each query's best documents
rerank.cuh       MaxSim over the candidates' compressed tokens
panels.cuh       what those share: products of bytes, and how a warp divides a panel
```
"""
