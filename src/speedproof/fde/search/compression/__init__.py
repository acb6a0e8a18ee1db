"""How an index compresses a token: as its nearest centroid, plus a residual of about two bits for each dimension.

```
types.py       the centroids, the residual's basis, and compressed tokens
nearest.py     finding each token's nearest centroid
centroids.py   adding centroids as the index grows
residuals.py   choosing the basis, and encoding residuals in it
encodings.py   FDEs in four bits a value, for the first stage that uses them
kernels.py     the loops of nearest.py and residuals.py
products.py    the products of bytes that those loops share with the search
```
"""
