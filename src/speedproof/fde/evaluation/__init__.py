"""How good a search is: TREC runs, relevance judgements, and the metrics that compare the two.

```
api.py          evaluate, and the Evaluation that it returns
metrics.py      nDCG, recall, precision, MAP and MRR of one query, as trec_eval defines them
runs.py         write_run and read_run
judgements.py   read_qrels: a file or a BEIR folder, as a mapping
ids.py          how an id with whitespace is spelled in a TREC file
ranking.py      the first ten documents by row number, and their quality, for the workflow
formatting.py   the table and the JSON that `speedproof fde evaluate` prints
```
"""
