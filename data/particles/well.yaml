# Particles start in the shallower half of a tilted double well, and cross into the deeper one.
m0: well.csv
U: well.csv
Nt: 500 # U is constant in time, so the number of steps is given.
bounds: [-2, 2]
T: 10
sigma: 0.7
boundary: reflecting
num_particles: 100000
