"""A late-interaction model: a transformer, and a projection of each of its tokens to a short vector.

```
files.py       the model's files, in a folder or on the Hugging Face hub
layouts.py     what those files say, in ColBERT's layout or in PyLate's
loading.py     calling transformers quietly
tokenizer.py   from a text to token ids, and the count of what is cut off
hardware.py    the device, and the precisions that are fast on it
network.py     from token ids to unit vectors
linear.py      faster replacements for the network's linear layers
precision.py   the check that a lower precision keeps the model's vectors
```

Only the last three import torch, so they are imported where they are used.
"""
