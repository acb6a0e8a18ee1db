# A crowd leaves a room through two doors, round a pillar. It pays for its time inside, and dislikes being packed.
method: grid
bounds: [[0, 2], [0, 1]]
nodes: [61, 31]
boundary: reflecting
m0: {formula: "exp(-((x - 0.3)**2 + (y - 0.5)**2) / 0.05)"}
obstacles: {formula: "(x - 1)**2 + (y - 0.5)**2 < 0.21**2"}
exits:
  north: {formula: "(x == 2) * (y >= 0.8)"}
  south: {formula: "(x == 2) * (y <= 0.2)"}
exit_cost: {north: 0.1}
running_cost: 1
terminal_cost: 2
congestion: 0.1
T: 2.5
Nt: 40
sigma: 0.2
