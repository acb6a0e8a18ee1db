// Molecular dynamics on a GPU. A step is move_atoms, prepare_search, renew_pairs, each model's network and finish_step.
//
// Every step launches them all, and each kernel reads from a replica's `Progress` whether there is work to do. So the
// steps can be a CUDA graph, and the host has nothing to decide until the window ends.

#include "../../cuda/common.cuh"
#include "../../cuda/cell_list.cuh"
#include "state.cuh"
#include "noise.cuh"
#include "integrator.cuh"
#include "neighbors.cuh"
