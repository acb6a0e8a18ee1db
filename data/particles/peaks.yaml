# The density of 300 made-up samples with a narrow peak and a wide one. Scott's rule would blur the narrow one.
samples: peaks.csv
weights: peaks.csv
bandwidth: isj
bounds: [0, 10]
nodes: 401
boundary: reflecting
