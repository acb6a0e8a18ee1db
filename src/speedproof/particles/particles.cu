// The particle solver on a GPU. cuda.py launches these kernels: survey, make_plans, deposit, smooth.
//
// A thread keeps four particles in registers through every frame of a launch. Their noise depends only on the seed,
// so a pass that needs them again walks them again, which is cheaper than storing them. The walk does the CPU's
// arithmetic with the same fused operations, and gets the same bits.
//
// A particle's coordinates are w and x; in 1-D only x counts. NaN marks one that is absorbed, or past the end.

#include "kernels/setup.cuh"
#include "kernels/noise.cuh"
#include "kernels/walk.cuh"
#include "kernels/bandwidth.cuh"
#include "kernels/geometry.cuh"
#include "kernels/deposit.cuh"
#include "kernels/smooth.cuh"
