# A mean-field game: a crowd crosses the unit square, and dislikes its own density.
m0: crowd.npz
terminal_cost: crowd.npz
congestion: 0.5
Nt: 50
bounds: [[0, 1], [0, 1]]
T: 0.5
sigma: 0.05
boundary: reflecting
num_particles: 20000
