# The Lorenz system with noise: particles that start at one point spread over the attractor.
x0: [1, 1, 20]
num_particles: 20000
drift:
  - 10*(y - x)
  - x*(rho - z) - y
  - x*y - 8/3*z
sigma: 1
parameters: {rho: 28}
T: 10
Nt: 5000
averages: {right wing: x > 0}
marginals:
  x: {low: -20, high: 20, nodes: 81}
  z: {low: 0, high: 50, nodes: 101}
