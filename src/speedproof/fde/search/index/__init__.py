"""`SearchIndex`: documents in a folder, which can be searched while they change.

```
api.py         the public class
settings.py    what a user can choose for an index
checks.py      from a caller's documents, queries and ids to checked ones
manifest.py    index.json, which says how much of each file belongs to the index
files.py       reading those files, and changing them all or nothing
snapshot.py    the index at one moment, as arrays
changes.py     adding, deleting and compacting
searching.py   searching a snapshot
```
"""
