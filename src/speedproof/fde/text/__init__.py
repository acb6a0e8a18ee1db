"""Text in, token vectors out. Running a model needs the `text` extra; reading texts and settings does not.

```
embedder.py     Embedder, the public class
settings.py     what two embedders must share for their vectors to be comparable
pipeline.py     the steps from texts to vectors, and the choice of precision
batching.py     which texts go through the model together
model/          the model: its files, its tokenizer and its network
sources.py      read_texts: the ids and texts of any input
beir.py         BEIR folders and JSON lines
lines.py        plain text and TSV, with one text on each line
command.py      what `speedproof fde embed` does
stored.py       the file that it writes
collection.py   text as the input of `speedproof fde encode` and of the workflow
```
"""
