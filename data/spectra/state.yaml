# A built-in state. For one of your own, give l, spins and constants in its place.
state: 173YbOH X010
n_max: 2

# The free constants: a standard deviation about the state's value, or [mean, standard deviation]. In MHz; d in debye.
priors:
  gamma: 3
  gamma_G: 4
  q: 0.5
  p: 5
  c_1: 10
  eQq_1: 27
  d: [2.16, 0.02]
bounds:
  d: [0, null]

window: [350, 520] # The range that was scanned, in MHz.
lines:
  polarization: both
