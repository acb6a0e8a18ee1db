// The particle solver on a GPU. For a density, estimation.py launches these kernels on each window of frames:
//
//   walk        moves the particles, stores their positions, and sums their moments  (kernels/walk.cuh)
//   survey      sums them instead, on periodic axes or with weights                  (kernels/survey.cuh)
//   make_plans  chooses each frame's kernel, and bins that suit it                   (kernels/bandwidth.cuh)
//   clear       empties those bins                                                   (kernels/smooth.cuh)
//   deposit     adds the stored positions to them                                    (kernels/deposit.cuh)
//   smooth      gathers the bins at the nodes                                        (kernels/smooth.cuh)
//
// Between absorbing walls, `restore_mass` (kernels/smooth.cuh) finishes every frame at the end.
//
// Only `walk` must take the frames in order. The others take all of a window's frames at once, so they fill a card
// even with few particles. Sums of floats are added in an order that depends only on the number of particles, and all
// other sums are integers. So a result is the same on every run, whatever the number of multiprocessors.
//
// `walk` and `deposit` are compiled once for each type of position and number of axes, by float64_1d.cu and its like.
// This file has the others.
//
// A particle's coordinates are w and x; in 1-D only x counts. NaN marks one that is absorbed, or past the end of the
// batch, so `x == x` asks whether a particle is alive.

#include "kernels/setup.cuh"
#include "kernels/survey.cuh"
#include "kernels/bandwidth.cuh"
#include "kernels/geometry.cuh"
#include "kernels/smooth.cuh"
