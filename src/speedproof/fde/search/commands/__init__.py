"""What the commands `speedproof fde index`, `search`, `delete` and `compact` do.

```
indexing.py    index: from a file of embeddings or text to a new or a larger index
searching.py   search: from queries to a TREC run or a readable ranking
deleting.py    delete
documents.py   the documents of `index`: their model, and the kept file of their embeddings
tuning.py      the step of `index` that --tune asks for
inputs.py      the files of documents, queries and ids that a user names
models.py      the model that made an index's tokens, and the check that other tokens come from the same one
texts.py       where an index's texts came from, so that a ranking can show them
```
"""
