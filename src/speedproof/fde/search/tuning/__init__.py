"""Choosing an index's settings for a wanted recall or size, by trying them on the user's own data.

```
api.py      the public function `tune`, and the order in which it tries settings
sample.py   the documents that are tried: all of them, or a random sample
trials.py   building one trial index, and measuring its recall, latency and size
choice.py   the goal, and the rule that picks a trial for it
result.py   the public class `Tuning`, and its table
plot.py     its picture
types.py    the public class `Trial`
```
"""
