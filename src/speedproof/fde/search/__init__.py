"""From token vectors to ranked hits.

```
index/         SearchIndex: its files, and how they change. Start here.
compression/   tokens as centroids and residuals
ranking/       the two stages of a search, on each back end
exact/         maxsim, on each back end
tuning/        tune: settings for a wanted recall or size
commands/      what `speedproof fde index`, `search`, `delete` and `compact` do
```
"""
