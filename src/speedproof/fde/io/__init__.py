"""The files that FDE reads and writes. Each format has one reading function.

```
embeddings/     read_embeddings: token vectors in .npz, .npy, HDF5 or safetensors files
lists.py        read_list: ids, lengths or offsets in a text, CSV or JSON file
qrels.py        read_judgements: relevance judgements in BEIR's or TREC's format
index.py        open_index: stored encodings
sinks.py        where encoded rows go: memory, a device or a file
names.py        what the name of an array, a column or a file says about it
collection.py   what the readers of documents and queries return
options.py      the config that flags or keys describe, completed from a collection
```
"""
